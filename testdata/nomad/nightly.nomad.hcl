# Nomad leaves an empty `update` block on a batch job, and names its own region.
job "nightly" {
  type = "batch"

  periodic {
    cron = "0 3 29 2 *"
  }

  group "report" {
    ephemeral_disk {
      migrate = true
    }

    volume "reports" {
      type            = "csi"
      source          = "reports"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "report" {
      driver = "java"

      config {
        jar_path = "local/report.jar"
      }

      volume_mount {
        volume      = "reports"
        destination = "/reports"
      }

      artifact {
        source = "https://api.invalid/report.jar"
      }

      action "flush" {
        command = "/bin/true"
      }
    }
  }
}
