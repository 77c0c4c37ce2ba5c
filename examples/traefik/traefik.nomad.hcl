# Traefik answers on ports 80 and 443, finds services by their tags, and gets a certificate for each
# of their domains. The guide "A web app with HTTPS" in the manual goes through this example.

variable "acme_server" {
  description = "The authority that issues certificates. Using it means accepting its terms"
  default     = "https://acme-v02.api.letsencrypt.org/directory"
}

variable "certificate_hours" {
  description = "How long the authority's certificates last. Traefik renews them in good time"
  default     = 2160
}

variable "api" {
  description = "Where the services are listed. On Nomad, give the cluster's URL"
  default     = "unix:///secrets/services.sock"
}

variable "namespaces" {
  description = "Whose services get traffic. Without any, the embedded agent gives all, and Nomad the default one"
  type        = list(string)
  default     = []
}

job "traefik" {
  update {
    min_healthy_time = "1s"
    auto_revert      = true
  }

  group "traefik" {
    network {
      port "http" {
        static = 80
      }
      port "https" {
        static = 443
      }
      port "ping" {}
    }

    volume "certificates" {
      type            = "host"
      source          = "certificates"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    service {
      name     = "traefik"
      provider = "nomad"
      port     = "ping"

      check {
        type     = "http"
        path     = "/ping"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "traefik" {
      driver = "docker"

      # This gives the task /secrets/services.sock, which lists services and does nothing else.
      identity {
        name = "services"
        aud  = ["services"]
      }

      volume_mount {
        volume      = "certificates"
        destination = "/certificates"
      }

      config {
        image = "traefik:v3.7"

        # Traefik then sees each client's address, and reaches services that listen on loopback.
        network_mode = "host"

        args = concat([
          "--entrypoints.http.address=:${NOMAD_PORT_http}",
          "--entrypoints.http.http.redirections.entrypoint.to=https",
          "--entrypoints.https.address=:${NOMAD_PORT_https}",
          "--entrypoints.https.asDefault=true",
          "--entrypoints.https.http.tls.certResolver=acme",

          "--entrypoints.ping.address=${NOMAD_ADDR_ping}",
          "--ping.entrypoint=ping",

          "--certificatesResolvers.acme.acme.caServer=${var.acme_server}",
          "--certificatesResolvers.acme.acme.certificatesDuration=${var.certificate_hours}",
          "--certificatesResolvers.acme.acme.httpChallenge.entrypoint=http",
          "--certificatesResolvers.acme.acme.keyType=EC256",
          "--certificatesResolvers.acme.acme.storage=/certificates/acme.json",

          "--providers.nomad.endpoint.address=${var.api}",
          "--providers.nomad.exposedByDefault=false",
          # Follow the event stream instead of asking every 15 s.
          "--providers.nomad.watch=true",
          "--providers.providersThrottleDuration=100ms",

          "--global.checkNewVersion=false",
          "--global.sendAnonymousUsage=false",
        ], [for name in var.namespaces : "--providers.nomad.namespaces=${name}"])
      }

      resources {
        memory = 256
      }
    }
  }
}
