password: ENC[AES256_GCM,data:hfSfJB6Y1y3LnZW9lB6/PL40WlM=,iv:FcfV+W6qlTOiEHcJ8PtOHZjYmDyLX5RUa9MXpY3xsbw=,tag:1kLKeKdKnArVEL+pHqjITA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBwMVpka09oRDBCL1dweGNL
            OUZjNk1zYkdpQ0R4aUtmdDVmckVxN3NJVGpBCkRiZGptK3c2TkRqVXNGMldYUSts
            YU02ckpYSVpJVGRUQmUxcHpENlpPbEEKLS0tICs1alJ6ZTl4NXFBT3ZPTGYvdE01
            S0xkcnVsZzFKc204QkhyVXdjbGFyeVkKW8bcGUqJC7xSTXP924IZbcKGrmpuZ4uA
            hXiaplEpjQK+WntQdxx6AdKuj0LZ8PhPEAvThHVCu3I7Oa2MWZregQ==
            -----END AGE ENCRYPTED FILE-----
          recipient: age17fenan5g8lf4zfhl9xv9yprn3rppag3tslq96ca7rdf2g9ghydsq4g2qke
    lastmodified: "2027-01-01T02:08:31Z"
    mac: ENC[AES256_GCM,data:JGgJCPus7uDc4eklHEU+XdEp2CRr59Yt7P1xWi2fJTJetDbNTQ5MFoJhkJ3PrRpalTTqKjCDr4gG7oDFi5EQvwE9VOYdruJIUHvSZat6rmzc1jVBEnqVFhUfUyEiRl7fA6goc/31C8RzKWq1YQA7PvdZdyaIv7ymKtgbMMfGIWQ=,iv:bYohXr6zHggEue1Pwg4+aFL8YsFldtABBUMI2JDoICc=,tag:R0cVP5UoNpolzp8kFA0vGg==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
