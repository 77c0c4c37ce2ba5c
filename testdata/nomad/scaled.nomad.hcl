# Nomad gives a scaling policy an id, and returns every whole number in `policy` and `config` as a fraction.
job "scaled" {
  update {
    max_parallel = 0
  }

  group "web" {
    scaling {
      min = 1
      max = 5

      policy {
        check "load" {
          strategy "target-value" {
            target = 70
          }
        }
      }
    }

    disconnect {
      lost_after = "1h"
    }

    task "web" {
      driver = "docker"

      config {
        image      = "api.invalid/web:1"
        pids_limit = 100
      }

      resources {
        cores = 1

        device "gpu" {}
      }

      scaling "cpu" {
        policy {
          cooldown = "1m"
        }
      }
    }
  }
}
