# Every setting of a job, a group and a task that needs no other product.
job "storefront" {
  id          = "shop"
  name        = "The shop"
  region      = "north"
  namespace   = "retail"
  type        = "service"
  priority    = 70
  all_at_once = true
  datacenters = ["oslo-*", "bergen"]
  node_pool   = "general"

  meta {
    team = "checkout"
  }

  ui {
    description = "Sells **things**"
    link {
      label = "Runbook"
      url   = "https://wiki.example/shop"
    }
  }

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }
  constraint {
    attribute = "${attr.kernel.version}"
    operator  = "semver"
    value     = ">= 5.10.0"
  }
  constraint {
    attribute = "${meta.retired}"
    operator  = "is_not_set"
  }
  affinity {
    attribute = "${node.class}"
    operator  = "regexp"
    value     = "^fast"
    weight    = -40
  }
  spread {
    attribute = "${node.datacenter}"
    weight    = 80
    target "oslo-1" { percent = 60 }
    target "bergen" { percent = 40 }
  }

  update {
    max_parallel      = 2
    health_check      = "task_states"
    min_healthy_time  = "15s"
    healthy_deadline  = "4m"
    progress_deadline = "1h30m"
    stagger           = "500ms"
    canary            = 1
    auto_revert       = true
    auto_promote      = true
  }
  migrate {
    max_parallel     = 2
    health_check     = "checks"
    min_healthy_time = "20s"
    healthy_deadline = "6m"
  }
  reschedule {
    attempts       = 4
    interval       = "2h"
    delay          = "20s"
    delay_function = "fibonacci"
    max_delay      = "10m"
    unlimited      = false
  }

  group "web" {
    count          = 3
    shutdown_delay = "4s"

    meta {
      tier = "front"
    }
    constraint {
      distinct_hosts = true
    }
    constraint {
      distinct_property = "${meta.rack}"
      value             = 2
    }
    affinity {
      attribute        = "${meta.disks}"
      set_contains_any = "ssd,nvme"
    }
    spread {
      attribute = "${meta.rack}"
    }
    update {
      canary = 2
    }
    migrate {
      max_parallel = 1
    }
    reschedule {
      delay = "30s"
    }
    restart {
      attempts         = 5
      interval         = "10m"
      delay            = "7s"
      mode             = "delay"
      render_templates = true
    }
    disconnect {
      lost_after = "6h"
      replace    = false
      reconcile  = "keep_original"
    }
    ephemeral_disk {
      size    = 900
      sticky  = true
      migrate = true
    }
    scaling {
      enabled = true
      min     = 2
      max     = 9
      policy {
        cooldown = "2m"
        check "load" {
          query = "avg_cpu"
          strategy "target-value" {
            target = 65
          }
        }
      }
    }

    volume "uploads" {
      type            = "host"
      source          = "shop-uploads"
      read_only       = false
      sticky          = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    network {
      mode     = "bridge"
      hostname = "web-${NOMAD_ALLOC_INDEX}"
      port "http" {
        to = 8080
      }
      port "admin" {
        static       = 9901
        to           = -1
        host_network = "private"
      }
      dns {
        servers  = ["192.0.2.53"]
        searches = ["shop.example"]
        options  = ["ndots:2"]
      }
      cni {
        args = { zone = "blue" }
      }
    }

    service {
      provider     = "nomad"
      name         = "shop-web"
      port         = "http"
      tags         = ["public"]
      canary_tags  = ["trial"]
      address_mode = "alloc"
      on_update    = "require_healthy"
      check {
        name            = "ready"
        type            = "http"
        protocol        = "https"
        method          = "POST"
        path            = "/ready?deep=1"
        body            = "{}"
        port            = "admin"
        interval        = "9s"
        timeout         = "2s"
        tls_skip_verify = true
        header {
          Accept = ["text/plain", "application/json"]
        }
        check_restart {
          limit = 3
          grace = "40s"
        }
      }
    }

    task "app" {
      driver         = "exec"
      user           = "shop"
      leader         = true
      kill_timeout   = "25s"
      kill_signal    = "SIGINT"
      shutdown_delay = "1s"

      config {
        command = "local/shop"
        args    = ["--port", "${NOMAD_PORT_http}"]
      }
      env {
        WORKERS  = 4
        PASSWORD = "${secret.database.password}"
      }
      meta {
        owner = "web"
      }
      constraint {
        attribute = "${attr.cpu.numcores}"
        operator  = ">="
        value     = "4"
      }
      affinity {
        attribute = "${attr.nomad.version}"
        version   = "~> 1.11"
        weight    = 10
      }
      resources {
        cpu        = 450
        memory     = 256
        memory_max = 512
        secrets    = 8
      }
      restart {
        attempts = 1
      }
      logs {
        max_files     = 3
        max_file_size = 20
        disabled      = false
      }
      volume_mount {
        volume           = "uploads"
        destination      = "/srv/uploads"
        read_only        = true
        propagation_mode = "host-to-task"
        selinux_label    = "Z"
      }
      artifact {
        source      = "https://files.example/shop.tar.gz"
        destination = "local/"
        mode        = "dir"
        chown       = true
        insecure    = true
        options {
          checksum = "md5:00112233445566778899aabbccddeeff"
        }
        headers {
          User-Agent = "shop"
        }
      }
      template {
        data                 = "level=<% env \"LEVEL\" %>"
        destination          = "local/shop.conf"
        left_delimiter       = "<%"
        right_delimiter      = "%>"
        perms                = "0640"
        uid                  = 1200
        gid                  = 1300
        splay                = "11s"
        error_on_missing_key = true
        change_mode          = "script"
        change_script {
          command       = "local/reload"
          args          = ["--soft"]
          timeout       = "8s"
          fail_on_error = true
        }
        wait {
          min = "1s"
          max = "6s"
        }
      }
      template {
        source        = "local/motd.tpl"
        destination   = "local/motd"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }
      template {
        data        = "STARTED=yes"
        destination = "secrets/env"
        env         = true
        once        = true
      }
      secret "database" {
        provider = "nomad"
        path     = "nomad/jobs/shop"
        config {
          namespace = "retail"
        }
      }
      identity {
        env  = true
        file = true
      }
      identity {
        name          = "billing"
        aud           = ["billing.example"]
        file          = true
        filepath      = "secrets/billing.jwt"
        ttl           = "45m"
        change_mode   = "signal"
        change_signal = "SIGUSR1"
      }
      action "flush-cache" {
        command = "local/shop"
        args    = ["flush"]
      }
    }

    task "warm-up" {
      driver = "raw_exec"
      lifecycle {
        hook    = "poststart"
        sidecar = true
      }
      config {
        command = "true"
      }
      resources {
        cores = 1
      }
    }
  }
}
