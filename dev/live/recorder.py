"""Runs on the live test's server: python3 recorder.py ADDRESS REPORT_PORT RECORDED_PORT...

A recorded port notes how its first connection began, and answers HTTP 200.
The report port answers each line with those notes, as one line of JSON.
"""
import json
import socket
import sys
import threading

address, report_port, *recorded_ports = sys.argv[1:]
first_bytes = {}


def report(connection, _port):
    for _line in connection.makefile("rb"):
        connection.sendall(json.dumps(dict(first_bytes)).encode() + b"\n")


def record(connection, port):
    received = connection.recv(4096)
    if received:
        first_bytes.setdefault(port, received[:64].decode("latin-1"))
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


def answer(handle, connection, port):
    with connection:
        try:
            handle(connection, port)
        except OSError:
            pass


def accept(server, handle, port):
    while True:
        threading.Thread(target=answer, args=(handle, server.accept()[0], port)).start()


for port in [report_port, *recorded_ports]:
    server = socket.create_server((address, int(port)))
    threading.Thread(target=accept, args=(server, report if port == report_port else record, port)).start()
print("listening", flush=True)
# From Python 3.12 on, no thread can be started once the main thread has ended.
threading.Event().wait()
