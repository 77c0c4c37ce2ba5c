# Three teams in one repository. The guide "Coming from Terraform" in the manual goes through it.
name    = "company"
sources = ["teams/*"]
exclude = ["shared/**"]

environment "staging" {
  namespace = "staging"

  namespace "staging" {
    file = "cluster/staging.hcl"
  }
}

environment "prod" {
  namespace = "prod"

  namespace "prod" {
    file = "cluster/prod.hcl"
  }

  node_pool "gpu" {
    file = "cluster/gpu.hcl"
  }

  acl_policy "readers" {
    file        = "cluster/readers.hcl"
    description = "May look at production"
  }
}
