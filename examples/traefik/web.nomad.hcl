variable "greeting" {
  default = "hello"
}

job "web" {
  update {
    min_healthy_time = "1s"
  }

  group "web" {
    count = 2

    # An old copy leaves the catalogue at once, and serves on until Traefik has noticed.
    shutdown_delay = "3s"

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      tags = [
        "traefik.enable=true",
        "traefik.http.routers.web.rule=PathPrefix(`/`)",
        # Nomad lists a new copy from its start, a moment before it listens.
        "traefik.http.routers.web.middlewares=again",
        "traefik.http.middlewares.again.retry.attempts=4",
      ]

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "httpd" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      env {
        GREETING = var.greeting
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$GREETING\" >local/index.html && exec busybox httpd -f -h local -p $NOMAD_ADDR_http"]
      }

      resources {
        memory = 16
      }
    }
  }
}
