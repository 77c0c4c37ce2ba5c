# The `config` of each driver that `validate` checks.
job "drivers" {
  type = "system"

  group "all" {
    network {
      port "http" {}
    }

    task "docker" {
      driver = "docker"
      config {
        image              = "registry.example/web:3"
        image_pull_timeout = "10m"
        force_pull         = true
        auth_soft_fail     = true
        auth {
          username       = "robot"
          password       = "example"
          server_address = "registry.example"
        }
        entrypoint      = ["/init"]
        command         = "serve"
        args            = ["--workers", 3]
        work_dir        = "/srv"
        init            = true
        interactive     = false
        tty             = false
        hostname        = "web"
        ports           = ["http"]
        network_mode    = "backend"
        network_aliases = ["web"]
        ipv4_address    = "192.0.2.9"
        dns_servers     = ["192.0.2.53"]
        extra_hosts     = ["db:192.0.2.5"]
        cap_add         = ["net_bind_service"]
        cap_drop        = ["all"]
        security_opt    = ["no-new-privileges"]
        readonly_rootfs = true
        pids_limit      = 200
        shm_size        = 67108864
        cpu_hard_limit  = true
        volumes         = ["local/site:/srv:ro"]
        labels = {
          "example.team" = "web"
        }
        sysctl = {
          "net.core.somaxconn" = 1024
        }
        ulimit {
          nofile = "1024:4096"
        }
        devices = [{ host_path = "/dev/fuse", cgroup_permissions = "rw" }]
        healthchecks {
          disable = true
        }
        logging {
          type = "journald"
          config {
            tag = "web"
          }
        }
        mount {
          type   = "tmpfs"
          target = "/tmp"
          tmpfs_options {
            size = 1000000
          }
        }
        mount {
          type   = "volume"
          source = "pages"
          target = "/pages"
          volume_options {
            no_copy = true
            driver_config {
              name = "local"
              options {
                type = "none"
              }
            }
          }
        }
      }
    }

    task "podman" {
      driver = "podman"
      config {
        image              = "registry.example/web:3"
        entrypoint         = "/init"
        working_dir        = "/srv"
        memory_reservation = "64m"
        userns             = "keep-id"
        tmpfs              = ["/run"]
        auth {
          tls_verify = false
        }
        logging = {
          driver  = "journald"
          options = [{ tag = "web" }]
        }
      }
    }

    task "exec" {
      driver = "exec"
      config {
        command  = "/bin/serve"
        pid_mode = "host"
        ipc_mode = "private"
        cap_add  = ["chown"]
        work_dir = "/local"
      }
    }

    task "raw_exec" {
      driver = "raw_exec"
      config {
        command        = "/bin/serve"
        oom_score_adj  = 100
        denied_envvars = ["AWS_*"]
      }
    }
  }
}
