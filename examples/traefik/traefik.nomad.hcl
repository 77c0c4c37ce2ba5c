# Traefik finds services by their tags, through its own Nomad provider. It needs `traefik` on the
# agent's PATH, and the example's web server needs `busybox`.
#
#   trueup apply --local examples/traefik --var api=unix://$HOME/.local/state/trueup/agent.sock
#   curl http://127.0.0.1:8080/
#
# Apply it again with `--var greeting=goodbye` while requests flow: none fails.

variable "api" {
  description = "The agent's socket, or a Nomad cluster's URL"
  default     = "unix:///var/lib/trueup/agent.sock"
}

variable "port" {
  default = 8080
}

job "traefik" {
  update {
    min_healthy_time = "1s"
  }

  group "traefik" {
    task "traefik" {
      driver = "raw_exec"

      config {
        command = "traefik"
        args = [
          "--entrypoints.web.address=127.0.0.1:${var.port}",
          "--providers.nomad.endpoint.address=${var.api}",
          "--providers.nomad.exposedByDefault=false",
          # Follow the event stream instead of asking every 15 s.
          "--providers.nomad.watch=true",
          "--providers.providersThrottleDuration=100ms",
          "--global.checkNewVersion=false",
          "--global.sendAnonymousUsage=false",
        ]
      }

      resources {
        memory = 256
      }
    }
  }
}
