variable "release" {
  default = "1"
}

# Two copies on dynamic ports. They find the database by its name in DNS.
job "app" {
  update {
    max_parallel     = 1
    min_healthy_time = "2s"
    healthy_deadline = "1m"
  }

  group "app" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name     = "app"
      provider = "nomad"
      port     = "http"

      # The page asks the database, so a copy with a wrong password gets no traffic.
      check {
        type     = "http"
        path     = "/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "app" {
      driver      = "exec"
      kill_signal = "SIGTERM"

      config {
        command = "/usr/bin/python3"
        args    = ["/local/app.py"]
      }

      template {
        destination = "local/app.py"
        data        = file("app.py")
      }

      env {
        PGHOST            = "db.service.trueup"
        PGPORT            = "15432"
        PGUSER            = "shop"
        PGCONNECT_TIMEOUT = "2"
        RELEASE           = var.release
      }

      template {
        destination = "secrets/env"
        env         = true
        data        = "PGPASSWORD={{ with nomadVar \"nomad/jobs/app\" }}{{ .password | toJSON }}{{ end }}"
      }

      resources {
        memory = 64
      }
    }
  }
}
