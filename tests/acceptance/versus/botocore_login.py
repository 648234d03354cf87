"""Says which login the AWS CLI's botocore chooses, or what time it reads.

Each source of keys is replaced by one that names itself, so nothing is sent or run.
"""

import importlib
import json
import os
import socket
import sys
from typing import Any

# The CLI carries its own botocore, which it makes importable under that name.
importlib.import_module("awscli")
credentials = importlib.import_module("botocore.credentials")
sessions = importlib.import_module("botocore.session")


def no_network(*_: object) -> None:
    raise SystemExit("botocore tried to use the network")


def named(name: str) -> dict[str, str]:
    end = "2999-01-01T00:00:00Z"
    return {"access_key": name, "secret_key": "", "token": "", "expiry_time": end}


def describe(keys: Any) -> str:
    keys = keys.get_frozen_credentials()
    return " ".join(filter(None, [keys.access_key, keys.secret_key, keys.token]))


def role(fetcher: Any) -> dict[str, str]:
    external_id = fetcher._assume_kwargs.get("ExternalId", "")
    source = describe(fetcher._source_credentials)
    return named(f"{source} > {fetcher._role_arn}({external_id})")


def login(asked: Any) -> dict[str, str | None]:
    os.environ.clear()
    os.environ.update(asked["env"])
    session = sessions.Session(profile=asked["profile"], include_builtin_handlers=False)
    identity = describe(session.get_credentials())
    return {"identity": identity, "region": session.get_config_variable("region")}


def seconds(text: str) -> int:
    time = credentials.parse(text)
    # botocore compares it with the present, which fails if it has no zone.
    return int((time - credentials.parse("1970-01-01T00:00:00Z")).total_seconds())


def replace_sources() -> None:
    socket.socket.connect = socket.getaddrinfo = no_network
    c = credentials
    c.AssumeRoleCredentialFetcher.fetch_credentials = role
    c.AssumeRoleWithWebIdentityCredentialFetcher.fetch_credentials = lambda it: named(
        f"web {it._role_arn}"
    )
    c.SSOCredentialFetcher.fetch_credentials = lambda it: named(
        f"sso {it._start_url} {it._account_id} {it._role_name}"
    )
    c.ProcessProvider._retrieve_credentials_using = lambda _, line: named(f"run {line}")
    c.ContainerProvider._retrieve_or_fail = lambda _: c.Credentials("container", "")
    c.InstanceMetadataProvider.load = lambda _: c.Credentials("instance", "")


if __name__ == "__main__":
    replace_sources()
    for line in sys.stdin:
        asked = json.loads(line)
        try:
            answer = seconds(asked) if isinstance(asked, str) else login(asked)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)
