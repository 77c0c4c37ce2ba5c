job "invoices" {
  type = "batch"

  periodic {
    enabled          = true
    crons            = ["15 2 * * MON-FRI", "@monthly"]
    time_zone        = "Europe/Oslo"
    prohibit_overlap = true
  }
  parameterized {
    payload       = "required"
    meta_required = ["customer"]
    meta_optional = ["currency"]
  }

  group "print" {
    disconnect {
      stop_on_client_after = "3m"
    }
    network {
      port "metrics" {
        static           = 9102
        ignore_collision = true
      }
    }
    task "render" {
      driver = "raw_exec"
      config {
        command = "render"
      }
      dispatch_payload {
        file = "order.json"
      }
      secret "printer" {
        provider = "keyring"
        path     = "printers/hall"
        env {
          PROFILE = "office"
        }
      }
    }
  }
}
