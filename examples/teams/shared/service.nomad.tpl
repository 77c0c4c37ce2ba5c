# A Terraform template. The job gets its ID from its block in trueup.hcl.
job "service" {
  update {
    min_healthy_time = "1s"
  }

  group "main" {
    count = ${replicas}

    task "main" {
      driver = "raw_exec"

      env {
        RELEASE = ${jsonencode(release)}
        COPY    = "$${NOMAD_ALLOC_INDEX}"
%{ for name, value in settings ~}
        ${upper(name)} = ${jsonencode(value)}
%{ endfor ~}
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "echo release $RELEASE; exec sleep 86400"]
      }

      resources {
        cpu    = 10
        memory = 16
      }
    }
  }
}
