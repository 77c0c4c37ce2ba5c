variable "data" {
  description = "The folder for the database and its backups"
  default     = "/tmp/trueup-stack"
}

# Two copies on dynamic ports. They answer only those who have the token.
job "api" {
  update {
    min_healthy_time = "1s"
  }

  group "api" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name     = "api"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "api" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["local/api.py", "${NOMAD_IP_http}", "${NOMAD_PORT_http}", var.data]
      }

      template {
        destination = "secrets/env"
        env         = true
        data        = "TOKEN={{ with nomadVar \"nomad/jobs/api\" }}{{ .token | toJSON }}{{ end }}"
      }

      template {
        destination = "local/api.py"
        data        = <<-PYTHON
          import http.server, os, sqlite3, sys

          class Api(http.server.BaseHTTPRequestHandler):
              def do_GET(self):
                  if self.headers["X-Token"] != os.environ["TOKEN"]:
                      return self.send_error(403)
                  rows = sqlite3.connect(sys.argv[3] + "/shop.db").execute("SELECT name FROM products")
                  self.send_response(200)
                  self.end_headers()
                  self.wfile.write(", ".join(name for name, in rows).encode())

          http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Api).serve_forever()
        PYTHON
      }

      resources {
        memory = 64
      }
    }
  }
}
