"""Text from a cluster can't drive a terminal, by way of any format that Towline prints."""

import json
import logging

import pytest
import yaml

from towline.generate.yaml_stream import dump_documents
from towline.telemetry.logs import _Formatter
from towline_services.admin.terminal import line

pytestmark = pytest.mark.parametrize("odd", "\x1b\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066")


def logged(style, text):
    record = logging.makeLogRecord({"msg": text, "levelname": "INFO"})
    return _Formatter(style).format(record)


def test_a_json_log_line_escapes_it_and_reads_back_the_same(odd):
    printed = logged("json", f"é{odd}b")
    assert odd not in printed and "é" in printed
    assert json.loads(printed)["message"] == f"é{odd}b"


def test_text_for_a_terminal_shows_its_code(odd):
    code = ascii(odd)[1:-1]
    assert logged("text", f"a{odd}b").endswith(f"a{code}b")
    assert line(f"a{odd}b").plain == f"a{code}b"


def test_yaml_escapes_it_and_reads_back_the_same(odd):
    document = {f"key{odd}": [f"é{odd}", f"two\nlines{odd}\n", f"\\{odd}"]}
    printed = dump_documents([document])
    assert odd not in printed and "é" in printed
    assert yaml.safe_load(printed) == document
