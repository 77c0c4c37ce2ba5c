variable "domain" {
  description = "A name whose DNS record points at the machine that runs Traefik"
  default     = "web.example.com"
}

variable "repository" {
  description = "Any web app that listens on port 80 and answers /health"
  default     = "traefik/whoami"
}

job "web" {
  update {
    min_healthy_time = "1s"
    healthy_deadline = "1m"
    auto_revert      = true
  }

  group "web" {
    count = 2

    # A copy leaves the catalogue at once, and serves on until Traefik has noticed.
    shutdown_delay = "3s"

    restart {
      attempts = 1
      delay    = "1s"
    }

    network {
      port "http" {
        to = 80
      }
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"

      tags = [
        "traefik.enable=true",
        # Traefik has one set of router names for all namespaces.
        "traefik.http.routers.web-${NOMAD_NAMESPACE}.rule=Host(`${var.domain}`)",
      ]

      # Without Traefik's tags, a canary gets no traffic until it is promoted.
      canary_tags = ["canary"]

      # A copy gets traffic only while this passes.
      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "2s"
      }
    }

    task "web" {
      driver = "docker"

      config {
        image = "${var.repository}:v1.10"
        ports = ["http"]
      }

      # Each item of the job's secret, if it has one, becomes an environment variable.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/web" }}{{ range (nomadVar "nomad/jobs/web").Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        memory = 64
      }
    }
  }
}
