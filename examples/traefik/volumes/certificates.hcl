type      = "host"
plugin_id = "mkdir"

# It holds private keys.
parameters {
  mode = "0700"
}

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
