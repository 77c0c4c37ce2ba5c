job "web" {
  update {
    min_healthy_time = "0s"
  }

  group "g" {
    task "t" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "exec sleep 600 # 1"]
      }
    }
  }
}
