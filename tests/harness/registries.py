"""Tiny package registries on the fake internet. Each has its index at MIRROR, and its files at FILES."""

import hashlib
import io
import json
import tarfile
import zipfile

from tests.harness.internet import GOOD, OTHER

MIRROR, FILES = f"https://{GOOD.name}:8443", f"https://{OTHER.name}"


class Mirror:
    """Unlike the standing sites it has types, redirects and 404s."""

    def __init__(self, internet):
        self.pages = {}  # path to (type, content)
        self.redirected = set()
        self.requests = []  # (path, headers)
        self._internet = internet
        for address in GOOD.addresses:
            internet.serve(address, 8443, internet.secured(self.handle))

    def page(self, path, content, kind="application/json"):
        self.pages[path] = (kind, (content if isinstance(content, str) else json.dumps(content)).encode())

    def file(self, path, content):
        """It is kept at FILES, to which the mirror redirects."""
        self._internet.files[path] = content
        self.redirected.add(path)
        return FILES + path

    def handle(self, client):
        with client.makefile("rb") as stream:
            method, path, _ = (stream.readline().decode().split() + [""] * 3)[:3]
            headers = b"".join(iter(lambda: stream.readline().strip(), b"")).decode()
        self.requests.append((path, headers))
        kind, content = self.pages.get(path, ("text/plain", b""))
        status = "200 OK" if path in self.pages else "404 Not Found"
        if path in self.redirected:
            status = f"302 Found\r\nLocation: {FILES}{path}"
        head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(content)}\r\nConnection: close"
        client.sendall(f"{head}\r\n\r\n".encode() + content * (method != "HEAD"))

    def pypi(self):
        for name in ("six", "tiny"):
            info = f"{name}-1.0.dist-info"
            wheel = {
                f"{name}.py": "ANSWER = 42\n",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            wheel[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*wheel, f"{info}/RECORD"))
            filename = f"{name}-1.0-py3-none-any.whl"
            link = self.file(f"/packages/{filename}", zipped(wheel))
            self.file(f"/packages/{filename}.metadata", wheel[f"{info}/METADATA"].encode())
            page = f'<!DOCTYPE html><a href="{link}" data-core-metadata="true">{filename}</a>'
            self.page(f"/simple/{name}/", page, "text/html")
        return f"{MIRROR}/simple"

    def npm(self, name, files, under="/npm", **fields):
        manifest = {"name": name, "version": "1.0.0", **fields}
        packed = tarred("package", {"package.json": json.dumps(manifest), **files})
        dist = {"tarball": self.file(f"{under}/{name}.tgz", packed), "shasum": hashlib.sha1(packed).hexdigest()}
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest | {"dist": dist}}}
        self.page(f"{under}/{name.replace('/', '%2f')}", document)
        return f"{MIRROR}{under}/"

    def cargo(self):
        manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\nedition = "2021"\n'
        crate = tarred("tiny-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": "pub const ANSWER: u8 = 42;"})
        self.file("/crates/tiny/1.0.0/download", crate)
        self.page("/cargo/config.json", {"dl": f"{FILES}/crates"})
        checksum = hashlib.sha256(crate).hexdigest()
        self.page("/cargo/ti/ny/tiny", {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum})
        return f"sparse+{MIRROR}/cargo/"

    def go(self):
        module, manifest = "corp.example/tiny", "module corp.example/tiny\n"
        sources = {"go.mod": manifest, "tiny.go": "package tiny\nconst Answer = 42\n"}
        self.file("/go/rsc.io/quote/@v/v1.5.2.zip", b"")
        self.file(f"/go/{module}/@v/v1.0.0.zip", zipped({f"{module}@v1.0.0/{n}": t for n, t in sources.items()}))
        self.page(f"/go/{module}/@v/list", "v1.0.0\n")
        self.page(f"/go/{module}/@v/v1.0.0.info", {"Version": "v1.0.0"})
        self.page(f"/go/{module}/@v/v1.0.0.mod", manifest)
        return f"{MIRROR}/go"

    def maven(self, jar, plugins=None):
        """``plugins`` is a directory in a repository's layout, which is served too."""
        names = "<groupId>corp</groupId><artifactId>tiny</artifactId><version>1.0</version>"
        self.page("/maven/corp/tiny/1.0/tiny-1.0.pom", f"<project><modelVersion>4.0.0</modelVersion>{names}</project>")
        self.file("/maven/corp/tiny/1.0/tiny-1.0.jar", jar)
        self.file("/maven/junit/junit/4.12/junit-4.12.jar", b"")
        for path in plugins.rglob("*") if plugins else ():
            if path.is_file():
                self.pages[f"/maven/{path.relative_to(plugins)}"] = ("application/octet-stream", path.read_bytes())
        return f"{MIRROR}/maven"


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(top, files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()
