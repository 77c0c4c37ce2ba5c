"""Takes an order with POST, and lists the orders with GET."""

import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import ClassVar

import psycopg2
from psycopg2.extensions import connection


class Shop(BaseHTTPRequestHandler):
    # An open session outlasts a change of the password.
    session: ClassVar[connection | None] = None

    def do_GET(self) -> None:
        if self.path == "/health":
            # It fails on a database that lacks the table.
            query = "SELECT 'release ' || %s, EXISTS (SELECT FROM orders)"
            self.answer(query, os.environ["RELEASE"])
        else:
            self.answer("SELECT item FROM orders ORDER BY id")

    def do_POST(self) -> None:
        item = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.answer("INSERT INTO orders (item) VALUES (%s) RETURNING item", item)

    def answer(self, query: str, *values: str) -> None:
        try:
            if Shop.session is None or Shop.session.closed:
                Shop.session = psycopg2.connect("tcp_user_timeout=5000")
            with Shop.session, Shop.session.cursor() as cursor:
                cursor.execute(query, values)
                rows = cursor.fetchall()
        except psycopg2.Error as error:
            self.log_error("%s", error)
            self.send_error(503)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write("".join(f"{row[0]}\n" for row in rows).encode())


address = (os.environ["NOMAD_IP_http"], int(os.environ["NOMAD_PORT_http"]))
HTTPServer(address, Shop).serve_forever()
