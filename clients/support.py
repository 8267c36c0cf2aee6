"""What the tests share."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
INSTALLED = Path(os.environ["FIRESTEEL_CLIENTS_DIR"])


@dataclass
class Database:
    port: int
    password: str
    name: str = "shop"
    user: str = "firesteel"

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{self.name}"

    @property
    def environment(self) -> dict[str, str]:
        return {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.port),
            "PGDATABASE": self.name,
            "PGUSER": self.user,
            "PGPASSWORD": self.password,
        }

    def run(self, *command: str | Path, **variables: str) -> str:
        """The output of a client, which must succeed."""
        done = subprocess.run(
            command, env=self.environment | variables, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr or done.stdout
        return done.stdout
