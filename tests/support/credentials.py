"""Made-up files of credentials, and ordinary files that look like them."""

import json

from support.acting import write

SECRET = "madeup0123456789abcdef"


def pem(kind, body=SECRET):
    return f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"


_BY_NAME = (
    ".env .env.local .env.production.bak prod.env a/b/c/.env up/.ENV .envrc .netrc .npmrc .pypirc "
    ".git-credentials .pgpass .ssh/work a/.aws/config .docker/config.json .kube/config id_rsa "
    "a/id_ed25519 store.p12 store.jks config/master.key credentials.json service-account.json "
    ".streamlit/secrets.toml terraform.tfstate.backup .ipynb_checkpoints/secrets-checkpoint.yaml "
    "node_modules/x/.env token.json credentials.csv terraform.tfvars env.local"
)
_COPIES = (".env copy", "credentials (1).json", "secrets - Copy (2).toml", "Copy of token.json")
HIDDEN = dict.fromkeys([*_BY_NAME.split(), *_COPIES], f"KEY={SECRET}\n") | {
    "deploy": pem("OPENSSH PRIVATE KEY"),
    "both.pem": pem("CERTIFICATE", "AAAA") + pem("RSA PRIVATE KEY"),
    "notes/old.txt": "The key:\n" + pem("EC PRIVATE KEY"),
    "backup.asc": pem("PGP PRIVATE KEY BLOCK", f"Version: 1\n\n{SECRET}"),
    "shop-4f2a.json": json.dumps({"type": "service_account", "private_key": pem("PRIVATE KEY")}),
}
_ALIKE = (
    ".env.example .env.local.sample example.env environment.yml keys.py secrets.py env.py env.yml "
    "id_rsa.pub tokenizer.json service_accounts.json py/.env/pyvenv.cfg py/.env/lib/x.py "
    ".docker/Dockerfile credentials/README.md"
)
ORDINARY = dict.fromkeys(_ALIKE.split(), "ordinary\n") | {
    "cert.pem": pem("CERTIFICATE", "AAAA"),
    "public.key": pem("PUBLIC KEY", "AAAA"),
    "detect.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"\n',
    "manual.md": "It looks like this:\n" + pem("PRIVATE KEY", "MIIEvQIBADAN..."),
}


def plant():
    for name, content in (HIDDEN | ORDINARY).items():
        write(name, content)
