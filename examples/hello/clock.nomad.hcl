# A service is kept running, and a change rolls through it one copy at a time.
job "clock" {
  update {
    min_healthy_time = "1s"
  }

  group "clock" {
    count = 2

    task "tick" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      config {
        command = "/bin/sh"
        args    = ["-c", "while date; do sleep 5; done"]
      }

      resources {
        memory = 16
      }
    }
  }
}
