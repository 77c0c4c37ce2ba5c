# The servers' settings add identities, and Nomad forgets `policies` and a service's `check_restart`.
job "identities" {
  group "app" {
    consul {}

    network {
      port "http" {}
    }

    service {
      name = "app"
      port = "http"

      check_restart {
        limit = 2
      }

      check {
        type     = "tcp"
        interval = "10s"
        timeout  = "2s"
      }
    }

    task "app" {
      driver      = "exec"
      kill_signal = "SIGTERM"

      config {
        command = "/bin/true"
      }

      vault {
        policies = ["app"]
      }

      identity {
        env = true
      }

      identity {
        name = "billing"
        aud  = ["billing.invalid"]
        ttl  = "1h"
        file = true
      }

      service {
        name = "own"
        port = "http"

        identity {
          aud = ["consul.io"]
        }
      }

      template {
        destination   = "local/settings"
        data          = "{{ key \"app\" }}"
        change_mode   = "signal"
        change_signal = "sighup"

        wait {
          min = "1s"
        }
      }
    }
  }
}
