# These groups have no task until Nomad adds one, and it chooses their addresses too.
job "gateways" {
  group "in" {
    network {
      mode = "bridge"

      port "inbound" {
        static = 8080
        to     = 8080
      }
    }

    service {
      name = "in"
      port = "inbound"

      connect {
        gateway {
          proxy {}

          ingress {
            listener {
              port     = 8080
              protocol = "tcp"

              service {
                name = "api"
              }
            }
          }
        }
      }
    }
  }

  group "out" {
    network {
      mode = "bridge"
    }

    service {
      name = "out"

      connect {
        gateway {
          terminating {
            service {
              name = "billing"
            }
          }
        }
      }
    }
  }
}
