# Nomad adds a task, a port and constraints for each sidecar, and a port for an exposed check.
job "mesh" {
  group "api" {
    network {
      mode = "bridge"
    }

    service {
      name = "api"
      port = "8080"

      check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "2s"
        expose   = true
      }

      connect {
        sidecar_service {
          proxy {
            config {
              local_request_timeout_ms = 500
            }

            upstreams {
              destination_name = "db"
              local_bind_port  = 5432
            }
          }
        }

        sidecar_task {
          resources {
            memory = 48
          }
        }
      }
    }

    task "api" {
      driver = "docker"

      config {
        image = "api.invalid/api:1"
      }
    }
  }

  group "transparent" {
    network {
      mode = "bridge"
    }

    service {
      name = "front"
      port = "80"

      connect {
        sidecar_service {
          proxy {
            transparent_proxy {}
          }
        }
      }
    }

    task "front" {
      driver = "docker"

      config {
        image = "api.invalid/front:1"
      }
    }
  }

  group "native" {
    network {
      port "api" {}
    }

    service {
      name = "native"
      port = "api"
      task = "native"

      connect {
        native = true
      }
    }

    task "native" {
      driver = "docker"

      config {
        image = "api.invalid/native:1"
      }
    }
  }
}
