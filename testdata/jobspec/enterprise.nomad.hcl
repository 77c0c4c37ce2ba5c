# What only a cluster with Vault or an Enterprise licence accepts.
job "global" {
  multiregion {
    strategy {
      max_parallel = 1
      on_failure   = "fail_local"
    }
    region "north" {
      count       = 2
      datacenters = ["oslo"]
      node_pool   = "large"
      meta {
        currency = "NOK"
      }
    }
    region "south" {}
  }
  vault {
    role = "everyone"
  }
  secret "shared" {
    provider = "vault"
    path     = "kv/shared"
    config {
      engine = "kv_v2"
    }
  }

  group "inherits" {
    consul {
      namespace = "retail"
      partition = "east"
    }
    secret "own" {
      provider = "nomad"
      path     = "nomad/jobs/global"
    }
    task "a" {
      driver = "java"
      config {
        jar_path = "local/a.jar"
      }
      resources {
        cores = 4
        numa {
          affinity = "require"
          devices  = ["gpu"]
        }
        device "gpu" {}
      }
      schedule {
        cron {
          start    = "0 30 8 * * MON-FRI *"
          end      = "0 17"
          timezone = "Europe/Oslo"
        }
      }
      scaling "cpu" {
        min = 100
        max = 2000
        policy {
          cooldown = "1h"
        }
      }
      scaling "mem" {
        enabled = false
      }
    }
  }

  group "overrides" {
    vault {
      role = "group"
    }
    task "b" {
      driver = "java"
    }
    task "c" {
      driver = "java"
      vault {
        role                   = "task"
        cluster                = "payments"
        namespace              = "finance"
        env                    = false
        disable_file           = true
        allow_token_expiration = true
        change_mode            = "signal"
        change_signal          = "SIGUSR2"
      }
    }
  }
}
