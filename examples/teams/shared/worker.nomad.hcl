# A plain job file. Each block that names it is a job of its own.
variable "queue" {
  type = string
}

variable "replicas" {
  type = number
}

job "worker" {
  update {
    min_healthy_time = "1s"
  }

  group "main" {
    count = var.replicas

    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo working on ${var.queue}; exec sleep 86400"]
      }

      resources {
        cpu    = 10
        memory = 16
      }
    }
  }
}
