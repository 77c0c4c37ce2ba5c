complete --keep-order --exclusive --command trueup --arguments "(TRUEUP_COMPLETE=fish trueup -- (commandline --current-process --tokenize --cut-at-cursor) (commandline --current-token))"
