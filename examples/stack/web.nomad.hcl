variable "port" {
  default = 8080
}

# It finds the api through a template, and reads the file anew for each request.
job "web" {
  update {
    min_healthy_time = "1s"
  }

  group "web" {
    network {
      port "http" {
        static = var.port
      }
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      address  = "127.0.0.1"

      check {
        type     = "http"
        path     = "/"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "web" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["local/web.py", "${NOMAD_PORT_http}"]
      }

      template {
        destination = "local/backends"
        change_mode = "noop"
        data        = <<-BACKENDS
          {{ range nomadService "api" }}http://{{ .Address }}:{{ .Port }}
          {{ end }}
        BACKENDS
      }

      template {
        destination = "secrets/env"
        env         = true
        data        = "TOKEN={{ with nomadVar \"nomad/jobs/web\" }}{{ .token | toJSON }}{{ end }}"
      }

      template {
        destination = "local/web.py"
        data        = <<-PYTHON
          import http.server, os, random, sys, urllib.request

          class Web(http.server.BaseHTTPRequestHandler):
              def do_GET(self):
                  backend = random.choice(open("local/backends").read().split())
                  request = urllib.request.Request(backend, headers={"X-Token": os.environ["TOKEN"]})
                  products = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
                  self.send_response(200)
                  self.end_headers()
                  self.wfile.write(b"For sale: " + products.read() + b"\n")

          http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Web).serve_forever()
        PYTHON
      }

      resources {
        memory = 64
      }
    }
  }
}
