token: ENC[AES256_GCM,data:Qn8FnxXNQPPRnC36z5kLZv165H8=,iv:Ymph03PUofUxwQSKyYn2aHScXLDjzrcjmmOKZo63mNM=,tag:WfmpkchnnC/ORkEVzrrCSA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSB6QmdhS2lqbWtFV1M0eWRi
            Zll0aHBjVEZXOXcwQ0VwdythZ09XUnRlNWhrCnNQNHRKaFNPb2pmUlNSd01BVW9Y
            Ull0Z093UU03Sm9XcVNyZ3drRVdwVXcKLS0tIHhwUzF0US9BLzNjakVhSUpvbUJm
            S0NCdHByRDIwSndnbDNkdHN1SUtKTVkKoPNt7LuQNBIVgPk6i56AqAPP8F2FyZQx
            3BuB4i9RL3nn0jWKuTN+z2gihpItlT1PLinAAODJuG8sOg/ucYS4CA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age17fenan5g8lf4zfhl9xv9yprn3rppag3tslq96ca7rdf2g9ghydsq4g2qke
    lastmodified: "2026-12-25T09:41:42Z"
    mac: ENC[AES256_GCM,data:mPRSRrYd5lqABaFJ/47nFpHELGssizSeAennN4v8SbulKeD8i1Fi0NbciXDUvlFtfGO8Ksoug49rJzuEDrSCA3D/tPNfpi2W0Q+pt0wBGq4+hBivCscRQnaa7qkpu/3VZmtAVDQ1hJiJ3XdpX4Eggumm2A0JnlRGAOXIUCePrD8=,iv:3sEvsO40Hlxwng05IN4ZmbXD3s+ET8vGqArfij8TkB0=,tag:zAGbjVFvq4iJJvZM2nmyrw==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
