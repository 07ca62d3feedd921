"""Checks the URLs on stdin with a pool of 32 threads: urls.py urllib|keepalive."""

import http.client
import sys
import threading
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

local = threading.local()


def with_urllib(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return response.status


def with_keepalive(url):
    parts = urllib.parse.urlsplit(url)
    if not hasattr(local, "connection"):
        local.connection = http.client.HTTPConnection(parts.netloc, timeout=10)
    local.connection.request("GET", parts.path)
    response = local.connection.getresponse()
    response.read()
    return response.status


check = {"urllib": with_urllib, "keepalive": with_keepalive}[sys.argv[1]]
urls = sys.stdin.read().split()
with ThreadPoolExecutor(32) as pool:
    for url, status in zip(urls, pool.map(check, urls)):
        print("exists" if status == 200 else "unknown", url, sep="\t")
