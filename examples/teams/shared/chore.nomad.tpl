# A Terraform template for a batch job. Without a schedule it runs once.
job "chore" {
  type = "batch"
%{ if schedule != null ~}

  periodic {
    crons            = [${jsonencode(schedule)}]
    prohibit_overlap = true
  }
%{ endif ~}

  group "main" {
    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo $NOMAD_JOB_NAME is done"]
      }

      resources {
        cpu    = 10
        memory = 16
      }
    }
  }
}
