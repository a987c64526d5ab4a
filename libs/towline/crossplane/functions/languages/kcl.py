"""Running a KCL program, with the options that function-kcl gives it."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from kcl_lib import api  # type: ignore[import-untyped]

from towline.authoring.signals import Fail
from towline.crossplane.functions.worker import MAX_OUTPUT_BYTES, TOO_LARGE, Job
from towline.documents.scalars import number

_FILE = "source.k"
_PLACE = re.compile(r"---> File (.+?\.k):(\d+)(?::\d+)?:? ?(.*?)(?=\n\n|\n--->|\Z)", re.S)
_QUOTING = re.compile(r" *--> (.*)\n *\|\n *\d+ \|.*\n *\| *\^* *(.*)(?:\n *\|(?=\n|\Z))?")
"""A place in a file on disk, which KCL reports with the line itself, and in colour."""
_WARNING = re.compile(r"^warning\[.*?(?=^error\[|\Z)", re.S | re.M)
_FLAGS = ("sort_keys", "show_hidden", "disable_none", "strict_range_check", "overrides")

_decode = msgspec.json.Decoder(float_hook=lambda text: number(float(text))).decode_lines


def check(job: Job) -> None:
    _execute(job, {}, compile_only=True)


def run(job: Job) -> list[Any]:
    """Its `items`. A result with none is itself the one item."""
    params, given = job.data["params"], job.data["input"]
    values = {"params": params, "items": [], "env": {}}
    if job.options["resource_list"]:  # it would double what each call has to decode
        config = given | {"spec": given["spec"] | {"params": params}}
        kind = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList"}
        values["resource_list"] = kind | {"items": [], "functionConfig": config}
    arguments = {name: msgspec.json.encode(value).decode() for name, value in values.items()}
    arguments |= dict(each.split("=", 1) for each in job.options["arguments"])
    if len(output := _execute(job, arguments)) > MAX_OUTPUT_BYTES:
        raise Fail(TOO_LARGE)
    try:
        documents: list[Any] = _decode(output)
    except msgspec.DecodeError as error:
        raise Fail(f"its result is not JSON: {error}") from None
    if len(documents) != 1 or not isinstance(only := documents[0], dict) or "items" not in only:
        return documents
    if not isinstance(items := only["items"] or [], list):
        raise Fail("items must be a list")
    return items


def _execute(job: Job, arguments: dict[str, str], *, compile_only: bool = False) -> str:
    folder = job.options["folder"]
    entries = [f"{folder}/{each}" for each in job.options["entries"]]
    packages = job.options["packages"].items()
    # An inline program must not import what happens to be in the renderer's working directory.
    os.chdir(Path(entries[0]).parent if entries else folder or Path(__file__).parent)
    request = api.ExecProgramArgs(
        k_filename_list=entries or [_FILE],
        k_code_list=[] if entries else [job.source],
        external_pkgs=[api.ExternalPkg(pkg_name=n, pkg_path=f"{folder}/{p}") for n, p in packages],
        args=[api.Argument(name=name, value=value) for name, value in arguments.items()],
        path_selector=job.options["path_selectors"],
        compile_only=compile_only,
        disable_yaml_result=True,
        **{name: job.options[name] for name in _FLAGS},
    )
    try:
        result = api.API().exec_program(request)
    except MemoryError:
        raise
    except Exception as error:  # kcl-lib raises nothing narrower
        # Only a check reports warnings, and a program that has some runs all the same.
        if (errors := _WARNING.sub("", str(error)).strip()) or not compile_only:
            raise Fail(_explain(errors or str(error), folder)) from None
        return ""
    if result.err_message:
        raise Fail(_explain(result.err_message, folder))
    return str(result.json_result)


def _explain(report: str, folder: str) -> str:
    """The first error of a report. A failed check has two places: the instance, and the rule."""
    first = re.split(r"\n+(?=error\[|suggestion:)", report.strip())[0]
    first = _QUOTING.sub(r"---> File \1: \2", re.sub("\x1b[^m]*m", "", first))
    if folder:
        first = re.sub(rf"{re.escape(folder)}/(?:main/|packages/)?", "", first)
    places = [
        f"line {line} of {'the source' if Path(file).name == _FILE else file}: {why.strip()}"
        for file, line, why in _PLACE.findall(first)
    ]
    return "; ".join(place.removesuffix(": ") for place in places) or first
