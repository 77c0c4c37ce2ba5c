replicas = "3"
tags     = ["två"]
