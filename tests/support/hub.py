"""A stand-in for the Hugging Face hub on loopback. It serves folders as repositories."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    """Repository org/name is root/org/name. A gated one wants the token "licensed".

    `faults` has the replies, as a status and headers, that the next requests get whose path holds each key.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.gated, self.downloads, self.faults = root, set(), [], {}
        self.stalled_paths = set()
        """A request whose path contains one of these gets no response until the client disconnects."""
        self.claimed_size = None
        """What it lists for every large file, in place of the true size."""
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables(self, cache, token=None):
        """For a process that should know no other hub, cache or token."""
        others = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        ours = {"HF_ENDPOINT": self.url, "HF_HOME": str(cache), "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        return others | ours | ({"HF_TOKEN": token} if token else {})

    def handle_error(self, *_):
        """A client that leaves a stream early breaks the pipe."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urlsplit(self.path)
        if any(key in url.path for key in self.server.stalled_paths):
            return self.rfile.read()
        if replies := next((own for key, own in self.server.faults.items() if key in url.path and own), None):
            status, headers = replies.pop(0)
            return self.reply(status, **headers)
        match = re.fullmatch(
            r"(?:/api/(?:models|datasets)|/datasets)?/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)(?:/(.*))?)?)?", url.path
        )
        if not match or not (folder := self.server.root / match[1]).is_dir():
            return self.reply(401, X_Error_Code="RepoNotFound")
        repo, action, revision, name = match[1], match[2], match[3], unquote(match[4] or "")
        if revision not in (None, "main", COMMIT):
            return self.reply(404, X_Error_Code="RevisionNotFound")
        token = self.headers.get("Authorization")
        if action in ("resolve", "auth-check") and repo in self.server.gated and token != "Bearer licensed":
            if token == "Bearer fine-grained":
                return self.reply(403, X_Error_Message="Please enable access to public gated repositories.")
            return self.reply(403 if token else 401, X_Error_Code="GatedRepo")

        def large(path):
            if path.suffix not in (".safetensors", ".npz"):
                return {}
            size, sha256 = (
                self.server.claimed_size or path.stat().st_size,
                hashlib.sha256(path.read_bytes()).hexdigest(),
            )
            return {"size": size, "lfs": {"oid": sha256, "size": size, "pointerSize": 130}}

        def described(paths):
            kinds = {path: "file" if path.is_file() else "directory" for path in paths if path.exists()}
            return [
                {
                    "type": kind,
                    "path": path.relative_to(folder).as_posix(),
                    "size": path.stat().st_size,
                    "oid": "0" * 40,
                }
                | large(path)
                for path, kind in kinds.items()
            ]

        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply(200, described(folder / path for path in asked))
        if not (folder / name).exists():
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        if action == "tree":
            pattern = "**/*" if "recursive=true" in url.query.lower() else "*"
            return self.reply(200, described(sorted((folder / name).glob(pattern))))
        if action == "resolve":
            return self.send_file(f"{repo}/{name}", (folder / name).read_bytes())
        files = [{"rfilename": file["path"]} for file in described(folder.rglob("*")) if file["type"] == "file"]
        return self.reply(200, {"id": repo, "sha": COMMIT, "siblings": files})

    do_HEAD = do_POST = do_GET

    def send_file(self, name, content):
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X_Repo_Commit": COMMIT}
        if self.command == "GET" and "Range" not in self.headers:
            self.server.downloads.append(name)
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            part = content[int(wanted[1]) : int(wanted[2] or len(content)) + 1]
            span = f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(content)}"
            return self.reply(206, part, Content_Range=span, **headers)
        return self.reply(200, content, **headers)
