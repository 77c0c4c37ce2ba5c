job "db" {
  update {
    min_healthy_time = "2s"
  }

  group "db" {
    volume "data" {
      type   = "host"
      source = "pg"
    }

    # The database keeps running while its agent is away, as during an upgrade of trueup.
    disconnect {
      lost_after = "1h"
      replace    = false
    }

    # An A record has no port, so the port is fixed. The machine's own PostgreSQL may have 5432.
    network {
      port "sql" {
        static = 15432
      }
    }

    service {
      name     = "db"
      provider = "nomad"
      port     = "sql"

      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "postgres" {
      driver = "exec"

      # On SIGINT, PostgreSQL ends its sessions and writes a checkpoint.
      kill_signal  = "SIGINT"
      kill_timeout = "30s"

      config {
        command = "/bin/sh"
        args    = ["/local/start.sh"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      template {
        destination = "local/start.sh"
        data        = file("db-start.sh")
      }

      # A new password is set in the running server, so no session is cut off.
      template {
        destination = "secrets/password.sql"
        data        = <<-SQL
          {{ with nomadVar "nomad/jobs/db" -}}
          ALTER ROLE shop PASSWORD '{{ .password | replaceAll "'" "''" }}';
          {{- end }}
        SQL

        splay       = "0s"
        change_mode = "script"

        change_script {
          command       = "/usr/bin/psql"
          args          = ["-h", "/tmp", "-p", "15432", "-U", "postgres", "-v", "ON_ERROR_STOP=1", "-f", "/secrets/password.sql"]
          timeout       = "30s"
          fail_on_error = true
        }
      }

      resources {
        memory = 256
      }
    }
  }
}
