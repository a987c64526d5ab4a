import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from towline.sandbox import SandboxError, binaries, find_binary


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o755)
    return path


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("TOWLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries, "SYSTEM_DIRECTORIES", [])


def test_a_program_on_the_path_is_used_and_nothing_is_fetched(tmp_path):
    etcd = program(tmp_path / "bin" / "etcd")
    assert find_binary("etcd") == etcd
    assert not (tmp_path / "cache").exists()


def test_a_package_is_fetched_once_however_many_ask(monkeypatch, capsys):
    def unpack(self, target, scratch):
        program(target / "bin" / "etcd")

    monkeypatch.setattr(binaries.CondaPackage, "unpack", unpack)
    with ThreadPoolExecutor() as pool:
        [path] = set(pool.map(find_binary, ["etcd"] * 8))
    assert path.is_relative_to(binaries.cache_directory())
    assert capsys.readouterr().err.count("Fetching etcd") == 1


def test_a_fetch_that_fails_half_way_leaves_nothing_to_be_found(monkeypatch):
    def unpack(self, target, scratch):
        program(target / "bin" / "etcd")
        raise OSError("no space left")

    monkeypatch.setattr(binaries.CondaPackage, "unpack", unpack)
    for _ in range(2):
        with pytest.raises(SandboxError, match="no space left"):
            find_binary("etcd")


def test_without_apt_the_error_says_what_to_install():
    with pytest.raises(SandboxError, match="no apt-get\nInstall nats-server, put it on the PATH"):
        find_binary("nats-server")


def test_an_unknown_program_is_refused_with_the_known_ones():
    with pytest.raises(SandboxError, match='no program "etdc"; it has etcd'):
        find_binary("etdc")


def test_importing_the_sandbox_loads_no_heavy_library():
    code = "import sys, towline.sandbox; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "cryptography", "kubernetes_asyncio", "rattler"} & set(loaded)
