"""Other versions of the programs that the tests run on: `python -m tests.support.versions NAME`.

It fetches that one into the sandbox's cache and prints its folder. The Makefile puts the folder
first on the PATH, where the sandbox looks first.
"""

import os
import subprocess
import sys

from towline.sandbox.binaries import CondaPackage, DebianPackage, fetch

OLDEST_KUBERNETES = "1.29.4"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class FromDebianTesting(DebianPackage):
    """From the mirror that this system uses. Debian's Go programs run on its older releases."""

    @property
    def folder(self):
        return f"{self.name}-testing"

    def unpack(self, target, scratch):
        listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        addresses = subprocess.check_output(listing, text=True).split()
        mirror = next((each for each in addresses if each.endswith("/debian/")), None)
        if mirror is None:
            sys.exit(f"this is not Debian; put a current {self.name} on the PATH, and `make test`")
        (scratch / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} testing main\n")
        (scratch / "sources.conf").write_text(
            f'Dir::Etc::SourceList "{scratch}/sources.list";\nDir::Etc::SourceParts "-";\n'
        )
        os.environ["APT_CONFIG"] = str(scratch / "sources.conf")
        super().unpack(target, scratch)


VERSIONS = {
    "oldest-kubernetes": CondaPackage("kubernetes-server", OLDEST_KUBERNETES),
    "newest-nats": FromDebianTesting("nats-server"),
    "newest-python": CondaPackage("python", "3.14.8"),
}

if __name__ == "__main__":
    package = VERSIONS[sys.argv[1]]
    (program, *_) = sorted(
        path
        for name in ("kube-apiserver", "nats-server", "python")
        for path in fetch(package).glob(f"**/*bin/{name}")
    )
    subprocess.run([program, "--version"], stdout=sys.stderr, check=True)
    print(program.parent)
