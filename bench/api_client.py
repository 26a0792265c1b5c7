"""api_client URL: for each path read, fetch it on one kept connection and print a figure in milliseconds."""

import http.client
import statistics
import sys
import time
from urllib.parse import urlsplit

BODY = b'{"model": "m", "messages": [{"role": "user", "content": "%s"}]}' % (b"some words " * 200)


def request(connection, path):
    """The median time of a whole request."""
    times = []
    for _ in range(100):
        start = time.monotonic()
        connection.request("POST", path, BODY)
        assert b"usage" in connection.getresponse().read()
        times.append(time.monotonic() - start)
    return statistics.median(times)


def events(connection, path):
    """The median age of an event on arrival. Each says when it was sent."""
    connection.request("POST", path, BODY)
    response = connection.getresponse()
    return statistics.median(time.monotonic() - float(line.split()[1]) for line in response if line.strip())


def download(connection, path):
    start = time.monotonic()
    connection.request("GET", path)
    response, buffer = connection.getresponse(), bytearray(1 << 20)
    assert sum(iter(lambda: response.readinto(buffer), 0)) == int(path.rpartition("=")[2]) << 20
    return time.monotonic() - start


def main():
    url = urlsplit(sys.argv[1])
    connection = (http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection)(url.netloc)
    for path in map(str.strip, sys.stdin):
        measure = {each.__name__: each for each in (request, events, download)}[path.partition("?")[0]]
        print(measure(connection, f"{url.path}/{path}") * 1000, flush=True)


if __name__ == "__main__":
    main()
