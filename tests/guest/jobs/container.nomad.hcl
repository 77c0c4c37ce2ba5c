# The checks put a driver's name in the place of DRIVER.
job "DRIVER" {
  group "web" {
    network {
      mode = "bridge"
      port "http" {
        to = 8080
      }
    }
    update {
      min_healthy_time = "1s"
    }
    task "web" {
      driver      = "DRIVER"
      kill_signal = "SIGKILL"
      config {
        image   = "localhost:5000/box:1"
        command = "/bin/busybox"
        args    = ["httpd", "-f", "-p", "8080", "-h", "/local"]
      }
      template {
        data        = "up"
        destination = "local/index.html"
      }
      resources {
        cpu    = 100
        memory = 32
      }
    }
  }
}
