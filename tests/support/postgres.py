"""A real PostgreSQL server on loopback, from conda-forge."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.waiting import eventually
from towline.sandbox import free_port
from towline.sandbox.binaries import CondaPackage, cache_directory

PACKAGE = CondaPackage("postgresql", "17.6")
_NOBODY = 65534


class Postgres:
    def __init__(self):
        self.port, self.password = free_port(), secrets.token_hex(12)
        self.url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._folder, self._as = Path(tempfile.mkdtemp(prefix="postgres-")), {}
        # Its programs can't be moved, so only the download is cached.
        self._programs = self._folder / "programs"
        PACKAGE.unpack(self._programs, cache_directory() / PACKAGE.folder)
        (self._folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # it refuses to run as root
            self._as = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            os.chown(self._folder, _NOBODY, _NOBODY)
        options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        assert self._start("initdb", "--locale=C", "--encoding=UTF8", *options).wait() == 0
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off")
        self._server = self._start("postgres", f"--port={self.port}", *(f"--{s}" for s in settings))
        eventually(lambda: self.can_log_in("postgres", self.password, "postgres"))

    def stop(self):
        self._server.send_signal(signal.SIGINT)
        self._server.wait(60)

    def connect(self, **options):
        return psycopg.connect(self.url, **{"autocommit": True} | options)

    def sql(self, statement, *values, **options):
        with self.connect(**options) as connection:
            cursor = connection.execute(statement, values or None)
            return [row[0] for row in cursor] if cursor.description else None

    def can_log_in(self, user, password, database):
        try:
            return self.sql("SELECT 1", user=user, password=password, dbname=database) == [1]
        except psycopg.OperationalError:
            return False

    def _start(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / "bin" / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._as)
