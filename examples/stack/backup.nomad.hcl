job "backup" {
  type = "batch"

  periodic {
    crons            = ["0 3 * * *"]
    prohibit_overlap = true
  }

  group "backup" {
    volume "backups" {
      type   = "host"
      source = "backups"
    }

    task "backup" {
      driver = "exec"

      # A dump gets its name only once it is whole.
      config {
        command = "/bin/sh"
        args    = ["-ec", "pg_dump -f /backups/partial; mv -v /backups/partial /backups/shop-$(date +%Y%m%d-%H%M%S).sql"]
      }

      volume_mount {
        volume      = "backups"
        destination = "/backups"
      }

      env {
        PGHOST            = "db.service.trueup"
        PGPORT            = "15432"
        PGUSER            = "shop"
        PGCONNECT_TIMEOUT = "2"
      }

      template {
        destination = "secrets/env"
        env         = true
        data        = "PGPASSWORD={{ with nomadVar \"nomad/jobs/backup\" }}{{ .password | toJSON }}{{ end }}"
        change_mode = "noop"
      }

      resources {
        memory = 64
      }
    }
  }
}
