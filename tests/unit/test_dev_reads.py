"""Which changes to files count as edits of an operator."""

import subprocess
import sys

import pytest

from towline_services.admin.dev.reads import Reads


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/pages").mkdir(parents=True)
    for name in ("page.html", ".env", "dev.log", "state", "pages/a", "../beside.py"):
        (tmp_path / "project" / name).write_text("x = 1")
    return tmp_path / "project"


@pytest.fixture
def run(project, tmp_path):
    """Runs code as the operator would be. Returns a way to get the names of what has changed."""
    (tmp_path / "logs").mkdir()
    reads = Reads(tmp_path / "logs/reads")

    def operator(code):
        script = (
            "import os, pathlib, sys\n"
            "from towline_services.admin.dev.reads import recording\n"
            f"with recording(pathlib.Path(sys.argv[1])): {code}"
        )
        subprocess.run([sys.executable, "-c", script, reads.log], cwd=project, check=True)
        return lambda: sorted(each.name for each in reads.changed())

    return operator


def test_what_was_read_counts_once_for_each_edit_and_the_rest_does_not(run, project):
    changed = run(
        "open('page.html').read(); open('.env').read(); sys.path.append('..'); import beside"
    )
    assert changed() == []

    for name in ("page.html", ".env", "dev.log", "../beside.py", "new.txt"):
        (project / name).write_text("edited")
    assert changed() == [".env", "beside.py", "page.html"]
    assert changed() == []

    (project / "page.html").unlink()
    assert changed() == ["page.html"]


def test_a_file_that_was_missing_or_joins_a_listed_folder_counts(run, project):
    changed = run("list(pathlib.Path('pages').glob('*'))")
    run("exec('try: open(\"absent\")\\nexcept OSError: pass')")

    for name in ("absent", "pages/b", "pages/.b.swp", "pages/b~"):
        (project / name).touch()
    (project / "pages/a").unlink()
    assert changed() == ["a", "absent", "b"]


def test_what_the_operator_writes_itself_is_no_edit(run):
    changed = run("open('state').read(); open('page.html').read(); os.listdir('pages')")
    run("open('state', 'a').write('more'); open('pages/out', 'w'); os.mkdir('pages/cache')")
    run("open('next', 'w').write('other text'); os.replace('next', 'page.html')")
    assert changed() == []
