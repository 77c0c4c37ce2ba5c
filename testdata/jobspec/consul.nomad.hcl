# Consul's services, sidecars and gateways.
job "mesh" {
  group "orders" {
    consul {
      cluster = "default"
    }
    network {
      mode = "bridge"
      port "grpc" {}
      port "probe" { static = 7003 }
    }

    service {
      name                = "orders"
      port                = "7000"
      task                = "api"
      cluster             = "default"
      enable_tag_override = true
      on_update           = "ignore_warnings"
      meta {
        version = 2
      }
      canary_meta {
        version = 3
      }
      tagged_addresses {
        wan = "198.51.100.7"
      }
      weights {
        passing = 6
        warning = 2
      }
      identity {
        aud = ["consul.io"]
        ttl = "1h"
      }
      check_restart {
        limit           = 2
        grace           = "1m"
        ignore_warnings = true
      }
      check {
        type                     = "grpc"
        port                     = "grpc"
        address_mode             = "host"
        grpc_service             = "orders.v1"
        grpc_use_tls             = true
        tls_server_name          = "orders.example"
        initial_status           = "warning"
        notes                    = "Asks the database too"
        interval                 = "12s"
        timeout                  = "3s"
        success_before_passing   = 2
        failures_before_warning  = 1
        failures_before_critical = 4
      }
      check {
        name      = "queue"
        type      = "script"
        task      = "api"
        command   = "/bin/queue-depth"
        args      = ["--max", 100]
        interval  = "1m"
        timeout   = "5s"
        on_update = "require_healthy"
      }
      check {
        name     = "alive"
        type     = "http"
        path     = "/alive"
        expose   = true
        interval = "5s"
        timeout  = "1s"
      }

      connect {
        sidecar_service {
          tags                      = ["proxy"]
          disable_default_tcp_check = true
          meta {
            role = "sidecar"
          }
          proxy {
            local_service_address = "127.0.0.2"
            local_service_port    = 7001
            config {
              protocol = "grpc"
            }
            expose {
              path {
                path            = "/metrics"
                protocol        = "http"
                local_path_port = 7002
                listener_port   = "probe"
              }
            }
            upstreams {
              destination_name      = "stock"
              destination_namespace = "warehouse"
              destination_partition = "east"
              destination_type      = "service"
              datacenter            = "bergen"
              local_bind_address    = "127.0.0.3"
              local_bind_port       = 7100
              mesh_gateway {
                mode = "local"
              }
              config {
                connect_timeout_ms = 900
              }
            }
            upstreams {
              destination_name       = "ledger"
              destination_peer       = "bank"
              local_bind_socket_path = "/alloc/tmp/ledger.sock"
              local_bind_socket_mode = "0660"
            }
            transparent_proxy {
              uid                    = "102"
              outbound_port          = 15002
              exclude_inbound_ports  = ["probe"]
              exclude_outbound_ports = [5432]
              exclude_outbound_cidrs = ["192.0.2.0/24"]
              exclude_uids           = ["0"]
              no_dns                 = true
            }
          }
        }
        sidecar_task {
          name           = "envoy"
          driver         = "docker"
          user           = "102"
          kill_timeout   = "9s"
          kill_signal    = "SIGTERM"
          shutdown_delay = "2s"
          config {
            image = "registry.example/envoy:1"
          }
          env {
            LEVEL = "warn"
          }
          meta {
            role = "proxy"
          }
          resources {
            memory = 96
          }
          logs {
            max_files = 2
          }
          identity {
            name = "tracing"
            aud  = ["traces.example"]
          }
          volume_mount {
            volume      = "certificates"
            destination = "/certificates"
          }
        }
      }
    }

    volume "certificates" {
      type   = "host"
      source = "certificates"
    }

    task "api" {
      driver = "docker"
      config {
        image = "registry.example/orders:4"
      }
      consul {}
      service {
        name         = "orders-debug"
        kind         = "api-gateway"
        port         = 6060
        address_mode = "driver"
      }
    }
  }

  group "native" {
    network {
      port "grpc" {}
    }
    service {
      name    = "orders-native"
      port    = "grpc"
      task    = "api"
      address = "orders.example"
      connect {
        native = true
      }
    }

    task "api" {
      driver = "exec"
      config {
        command = "orders"
      }
    }
  }

  group "ingress" {
    network {
      mode = "bridge"
    }
    service {
      name = "way-in"
      port = "8443"
      connect {
        gateway {
          proxy {
            connect_timeout                     = "750ms"
            envoy_dns_discovery_type            = "LOGICAL_DNS"
            envoy_gateway_bind_tagged_addresses = true
            envoy_gateway_no_default_bind       = true
            envoy_gateway_bind_addresses "outside" {
              address = "0.0.0.0"
              port    = 8443
            }
            config {
              tracing = true
            }
          }
          ingress {
            tls {
              enabled         = true
              tls_min_version = "TLSv1_2"
              tls_max_version = "TLSv1_3"
              cipher_suites   = ["TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"]
              sds {
                cluster_name  = "certificates"
                cert_resource = "wildcard"
              }
            }
            listener {
              port     = 8443
              protocol = "http"
              service {
                name                    = "orders"
                hosts                   = ["orders.example"]
                max_connections         = 300
                max_pending_requests    = 40
                max_concurrent_requests = 200
                tls {
                  sds {
                    cert_resource = "orders"
                  }
                }
                request_headers {
                  add {
                    x-edge = "1"
                  }
                  set {
                    x-zone = "north"
                  }
                  remove = ["cookie"]
                }
                response_headers {
                  remove = ["server"]
                }
              }
            }
          }
        }
      }
    }
  }

  group "egress" {
    network {
      mode = "bridge"
    }
    service {
      name = "way-out"
      connect {
        gateway {
          terminating {
            service {
              name      = "payments"
              ca_file   = "/tls/ca.pem"
              cert_file = "/tls/client.pem"
              key_file  = "/tls/client.key"
              sni       = "payments.example"
            }
          }
        }
      }
    }
  }

  group "between" {
    network {
      mode = "bridge"
      port "wan" {}
    }
    service {
      name = "way-across"
      port = "wan"
      connect {
        gateway {
          mesh {}
        }
      }
    }
  }
}
