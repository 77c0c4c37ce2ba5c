# It runs once, and again whenever the schema below changes.
job "migrate" {
  type = "batch"

  group "migrate" {
    task "migrate" {
      driver = "exec"

      config {
        command = "/usr/bin/psql"
        args    = ["-v", "ON_ERROR_STOP=1", "--single-transaction", "-f", "/local/schema.sql"]
      }

      template {
        destination = "local/schema.sql"
        data        = <<-SQL
          CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, item text NOT NULL);
        SQL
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
        data        = "PGPASSWORD={{ with nomadVar \"nomad/jobs/migrate\" }}{{ .password | toJSON }}{{ end }}"
        change_mode = "noop"
      }

      resources {
        memory = 64
      }
    }
  }
}
