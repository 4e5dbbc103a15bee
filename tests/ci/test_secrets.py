"""Which spellings of a secret are masked, and which settings are not. All values are made up."""

import re

import pytest

from ddpmortem.cli.output import Format
from ddpmortem.report.masking import mask, mask_below
from tests.support import traceback

RANDOM = "Zq7" * 12
# Where the name or the command leaves no doubt, any value is a secret.
NAMED = [
    'os.environ["OPENAI_API_KEY"] = "{}"', "env['DB_PASSWORD']='{}'", r'os.environ[\"HF_TOKEN\"] = \"{}\"',
    'os.environ.setdefault("WANDB_API_KEY", "{}")', "os.getenv('HF_TOKEN', default='{}')",
    "AZURE_STORAGE_KEY={}", "export OPENAI_KEY={}", "Ocp-Apim-Subscription-Key: {}", "encryptionKey: {}",
    "MYSQL_PWD={}", "Server=db;Uid=me;Pwd={};", "SECRET_KEY_BASE={}", "OPENAI_API_KEY_2={}",
    "  wandb_api_key ................... {}", "secret_key    = {}", "api_key:\t\t{}", "password      : 'two {}'",
    "│ api_key     │ {} │", "| hub_token | {} |", "password => '{}'", "API_KEY := {}", 'if password == "{}":',
    "password=b'{}'", 'secret = r"two {}"', 'password="""{}"""', "api_key=SecretStr('{}')", 'api_key: str = "{}"',
    'api_key: Optional[str] = "{}"', "password='it\"s {}'", r"password='a\'{}'", "password='two {}", "api_keys=['{}']",
    "{{b'password': b'{}'}}", '{{"name": "HF_TOKEN", "value": "{}"}}', "<password>{}</password>", "PASSWORD=a;b&{}",
    "ENV HF_TOKEN {}", "aws configure set aws_secret_access_key {}", "machine example.com login me password {}",
    "--api-key   {}", "--password 'two {}'", "['--hf_token', '{}']",
    "curl -u me:{} https://example.com", "curl -sSL --user 'me:two {}' x", "curl -fsu me:{}", "curl -ume:{}",
    "curl --proxy-user=me:{}", "curl -u {}: x", "['curl', '-u', 'me:{}']", "skopeo copy --src-creds me:{} a b",
    "docker login -u me -p {} registry", "podman login -p{}", "['docker', 'login', '-p', '{}']", "az login -p='two {}'",
    "echo {} | docker login --password-stdin", "sshpass -p {} ssh -p 22 node", "mysql -u me -p{}", "redis-cli -a {}",
    "twine upload -u me -p {}", "wandb login --relogin {}", "mc alias set s3 https://example.com me {}",
    "get(url, auth=('me', '{}'))", 'HTTPBasicAuth("me", "{}")', "Cookie: a=b; session={}", "Authorization: ApiKey {}",
    "{{'Authorization': b'Basic {}'}}",
]  # fmt: skip
# Names that ordinary settings have too.
DOUBTFUL = [
    "ACME_KEY={}", "acme_key = '{}'", "login(key='{}')", "comet_token ...... {}", "token    = b'{}'", "GITLAB_PAT={}",
    '{{"auth": "{}=="}}', "credentials: {}", "--acme-key {}", "Authorization: {}", "gsk_{}", "sk_live_{}", "npm_{}",
]  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [form.format(secret) for form in NAMED for secret in (RANDOM, "hunterZq7")] + [f.format(RANDOM) for f in DOUBTFUL],
)
def test_a_secret_is_masked_in_each_spelling(text):
    masked = mask(text)
    assert "Zq7" not in masked and "[masked]" in masked and mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "  max_tokens ...................... 1048576", "  tokenizer_type .................. GPT2BPETokenizer",
        "  wandb_api_key ................... None", "hub_token    = <HUB_TOKEN>", "use_auth_token = true",
        "pad_token    = '<|finetune_right_pad_id|>'", "eos_token: <|reserved_special_token_250|>",
        "image_token='image_placeholder_token'", "pad_token_id=128004 num_key_value_heads=8", "tokens/s | 123456.7 |",
        "text_key=content_without_markup", "METRIC_KEY=eval_accuracy_top5_ema", "--json-key text_without_markup",
        "key: model.layers.10.self_attn.q_proj.weight", "key='Qwen2VLForConditionalGeneration'",
        "cache_key=3fa9c07d1be24a6f9c07d1be24a6", "store->get(key='default_pg/0//cuda//0')", "KeyError: 'api_key'",
        "NCCL_IB_PKEY=0x8001 lkey=0x1fe0a2", "SSH_KEY=/home/me/.ssh/id_ed25519", "storage_key=140230948123456",
        "PWD=/scratch/a1b2c3d4e5f6a7b8c9", "GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/account.json",
        "keys = ['api_key', 'max_tokens']", 'os.environ["HF_TOKEN"] = args.token', 'api_key = config["api_key"]',
        "password = getpass()", "def load(api_key: Optional[str] = None):", "Loading credential ... done",
        "docker run -u 1000:1000 -p 8080:8080 image", "docker login -u me && mkdir -p /scratch/run", "ssh login -p 2222",
        "curl -O x; python -u a:b", "srun -p batch python -u train.py", "mysql -P 3306 -p database",
        "Run `wandb login --relogin` first", "call wandb login before training", "--no-password --epochs 10",
    ],
)  # fmt: skip
def test_an_ordinary_setting_stays(text):
    assert mask(text) == text


def test_only_the_value_goes():
    assert mask("curl -u me:hunter2 -o x") == "curl -u me:[masked] -o x"
    assert mask("Args(api_key=b'one two', max_tokens=4096)") == "Args(api_key=b'[masked]', max_tokens=4096)"


@pytest.mark.parametrize("format", Format)
def test_no_format_shows_them_in_settings_code_or_an_error(cli, save, format):
    settings = "".join(f"{form.format(RANDOM)} batch_size=8\n" for form in [*NAMED, *DOUBTFUL])
    code = f'os.environ["OPENAI_API_KEY"] = "{RANDOM}"; main()'
    error = f"ValueError: refused: curl -u me:{RANDOM} x; secret_key    = {RANDOM}"
    crash = f'Traceback (most recent call last):\n  File "/srv/train.py", line 1, in <module>\n    {code}\n{error}\n'
    folder = save({"bad/a.log": settings + crash, "good/a.log": "step 1 loss 1.0\n", "src/train.py": code})
    options = ["--baseline", folder / "good", "--source", folder / "src", "-v", "--format", format]
    output = cli("analyze", folder / "bad", *options)[1]
    assert "refused" in output and "Zq7" not in output


BELOW = [
    '    "--api-key",\n    "{}",', "  - --hf_token\n  - {}", " '--password',\n 'two {}']", "  --password \\\n  {} \\",
    "- name: WANDB_API_KEY\n  value: {}", '"name": "HF_TOKEN",\n"value": "{}"', "api_key:\n  value: {}",
    "secret: >-\n  {}", "password: |\n  two {}", "  passphrase: >\n    {} two two {}", '"api_keys": [\n  "{}"',
]  # fmt: skip


@pytest.mark.parametrize("prefix", ["", "[default3]:", "2026-03-21 14:00:07,120 INFO "])
@pytest.mark.parametrize("form", BELOW)
def test_a_secret_is_masked_on_the_line_below_its_name(form, prefix):
    above, line = (prefix + text for text in form.replace("{}", "hunterZq7").split("\n"))
    assert mask_below(above, line) == re.sub(r"(two )?hunterZq7( two two hunterZq7)?", "[masked]", line)


@pytest.mark.parametrize(
    "text",
    [
        "'--max-tokens',\n'4096000',", "- --api-key\n- --epochs", "password:\n  provider: vault", "password:\nretries:",
        "'api_key',\n'max_tokens',", "api_key:\n  value: null", "Enter the password:\nTraceback", "text_key:\n  content",
        "description: |\n  the password is elsewhere", "password: |\nretries: 3",
    ],
)  # fmt: skip
def test_an_ordinary_next_line_stays(text):
    above, line = text.split("\n")
    assert mask_below(above, line) == line


@pytest.mark.parametrize("format", Format)
@pytest.mark.parametrize("form", [BELOW[0], BELOW[4]])
def test_no_format_shows_a_secret_from_the_line_below_its_name(cli, save, format, form):
    said = form.format("hunterZq7")
    folder = save(
        {"bad/a.log": f"{said}\n" + traceback(f"ValueError: refused\n{said}"), "good/a.log": "step 1 loss 1\n"}
    )
    output = cli("analyze", folder / "bad", "--baseline", folder / "good", "-v", "--format", format)[1]
    assert "refused" in output and "Zq7" not in output
