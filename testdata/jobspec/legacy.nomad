job legacy {
  type = "batch"
  periodic {
    cron = "*/10 * * * *"
  }

  task "alone" {
    driver = "docker"
    config {
      image = "registry.example/old:1"
      port_map {
        db = 5432
      }
    }
    env = {
      "dotted.name" = 1
    }
    logs {
      enabled = true
    }
    resources {
      disk = 200
      iops = 5
      network {
        mbits = 20
        port "db" {}
        port "fixed" { static = 2222 }
      }
    }
    template {
      data        = "x"
      destination = "local/x"
      vault_grace = "15s"
    }
  }

  group "old" {
    max_client_disconnect      = "1h"
    prevent_reschedule_on_lost = true
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
      vault {
        policies = ["read"]
      }
    }
  }

  group "older" {
    stop_after_client_disconnect = "2m"
    task "t" {
      driver = "exec"
      config {
        command = "true"
      }
    }
  }
}
