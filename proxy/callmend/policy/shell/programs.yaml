# What callmend knows of programs. A policy adds to it, or replaces an entry, under `effects.programs`, in the same
# form. docs/coding-agents.md explains each key and role.
#
# A key lists programs between commas. `git log, show` is two subcommands of git, and `npm|pnpm test` is a subcommand
# of each. A program that is not here needs a person, so those under "Needs a person" are listed only to say why.

# Programs in these folders were installed. They are not the project's own code, even if they lie in it.
installed: '/(node_modules|\.?venv[^/]*|\.?env|\.tox|site-packages|vendor)/|^/(usr|bin|sbin|opt/(homebrew|conda))/'

# `python -m NAME` runs the project's own code if NAME starts with one of these, or with the name of the project's folder.
own_modules: [src, app, tests, scripts, tools, examples, benchmarks]

variables:
  # Variables of the environment that hold no secret, each with a value that stands for the real one.
  plain: {
    HOME: "~", TMPDIR: /tmp, USER: user, LOGNAME: user, HOSTNAME: host, SHELL: /bin/sh, LANG: C, TERM: xterm,
    OSTYPE: linux, PATH: /usr/bin, PYTHONPATH: /usr/lib, LD_LIBRARY_PATH: /usr/lib, PKG_CONFIG_PATH: /usr/lib,
    NODE_PATH: /usr/lib, CLASSPATH: /usr/lib, VIRTUAL_ENV: /usr, CONDA_PREFIX: /usr, JAVA_HOME: /usr,
    CUDA_HOME: /usr, CUDA_VISIBLE_DEVICES: "0", NODE_ENV: test, CI: "0", CFLAGS: "", CXXFLAGS: "", LDFLAGS: "",
    RANDOM: "0", SECONDS: "0", UID: "0", PIPESTATUS: "0", "?": "0", "$": "0", "#": "0", "!": "%1",
  }
  # To set one of these changes what later commands mean, or makes a program run another.
  guarded: >-
    HOME PWD OLDPWD CDPATH IFS ENV BASH_* SHELL SHELLOPTS BASHOPTS GLOBIGNORE PS4 PROMPT_COMMAND ZDOTDIR TMPDIR
    RANDOM SECONDS OPTIND UID path cdpath LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES *EDITOR VISUAL *PAGER BROWSER
    LESS* *ASKPASS GIT_SSH* GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_CONFIG* GIT_EXEC_PATH GIT_EXTERNAL_DIFF
    GIT_PROXY_COMMAND GIT_TEMPLATE_DIR RIPGREP_CONFIG_PATH TAR_OPTIONS PERL5OPT RUBYOPT PYTHONSTARTUP MAKEFLAGS
    npm_config_* NPM_CONFIG_* CALLMEND_* *_PROXY *_proxy
  # A variable in small letters is taken for the command's own, unless its name matches this.
  secret: '(?i)key|token|secret|passw|credential|auth|proxy'

# Text that programs interpret.
texts:
  # A task or a script whose name says that it reaches beyond the project.
  task:
    refuse: &outward |-
      (?xi) ^(?!-|test) (?: [\w.-]{0,60}[-_:.] | (?:[:/][\w:/-]{0,60})?: )??
      (?: deploy | publish | release | upload | push | ship | (?:un)?install | provision | destroy | teardown | prod
      | production | drop | dropdb | dbshell | wipe | nuke | purge | flush | reset | rollback | migrate | downgrade | truncate )
      (?: (?:[-_:.]|(?-i:[A-Z])) [\w:.-]* )? $
      | ^[a-z:]{1,40} (?-i:Push|Publish|Deploy|Upload|Install) $ | ^(?:flyway|liquibase|jib|scm:)
      | ^db:(?:schema:load|setup|seed) | ^(?:credentials|secrets?):
      | @(?:latest|v?\d[\w.]*)$ | ^SHELL= | ^\w+=.{0,200}(?:\$\(shell|`)
  # A target, or NAME=VALUE.
  make: {refuse: *outward, paths: '=([/~].*|\.\..*)'}
  # A mode that gives nobody else the right to write.
  mode: {accept: '(?:[ugoa]*\+[rx]+|u\+[rwx]+|0?[67][045][045])$', effect: system}
  # `git checkout NAME` drops the changes to NAME, if that is a file.
  branch: {refuse: '^[.:/].*|^.*(?:\.[A-Za-z]\w*|[/*]|file)$|^(?:src|lib|app|tests?|docs?|README|LICENSE)(?:/.*)?$', effect: destroy}
  # Where a script's name and a package manager's own command look alike, only the usual scripts pass.
  build: {accept: '(?:build|test|lint|format|typecheck|check|dev|start)(?::(?:unit|e2e|integration|coverage|types|check|fix|ci|watch))?$'}
  debugger: {accept: '(?:run|r|bt|bt full|backtrace|where|quit|q|continue|next|step|info \w+|(?:b|break|p|print|frame) [\w.:>*-]+|thread apply all bt)$'}
  job: {accept: '%[0-9+%-]?$|-(?:0|9|15|[A-Z]+)$', effect: system}
  # A search through folders also reads the secrets in them. These patterns would print one.
  search:
    refuse: |-
      (?x) \b\w{0,40} (?: API_?KEY | SECRET | PASSW(?:OR)?D | (?:PRIVATE|ACCESS|SIGNING|ENCRYPTION|MASTER)[ _]KEY | CREDENTIALS
      | (?:_TOKEN|_PASS|_DSN)\b | (?:DATABASE|DB|REDIS|MONGO|MONGODB)_UR[LI] )
      | \b (?:postgres|postgresql|mysql|mongodb|redis|amqp):// | \b (?: sk[-_](?:live|ant|proj|$) | AKIA | gh[pos]_ | xox[bp]- )
      | ^ (?: (?i:password|secret|api.?key) | TOKEN | _?KEY | [.=^*]* ) $
    effect: secret
  # So would the name of a variable, in a search of the whole project, at whose top .env lies.
  variable: {refuse: '(?:^|[|(^])(?!TODO|FIXME|HACK|NOTE|XXX)[A-Z][A-Z0-9_]{2,}+(?=$|[|)=]|\\\|)', effect: secret}
  setting: {accept: '(?i)(?:user\.(?:name|email)|color\.\w+|core\.quotepath|advice\.\w+|init\.defaultbranch)(?:=.*)?$|core\.pager=(?:cat)?$|core\.editor=true$'}
  test: {refuse: '\[[^\[]*(?:\$\(|`)'}
  jq: {refuse: '(?<![.\w"])env\b|\$ENV|\b(?:import|include) *"|\b(?:str)?(?:load|env)\w*\(', effect: secret}
  awk: {refuse: '\bsystem\b|\bgetline\b|ENVIRON|ARGV|@(?:load|include)|\bprintf?\b(?:"(?:[^"\\]|\\.){0,500}+"|[^"};\n]){0,500}?(?:>|\|)|\\\n'}
  # Every command but those that read, write or run something: e, r, R, w and W.
  sed:
    accept: |-
      (?xs) [\s;{}!,$+~0-9IM]+ | [pPdDnNgGhHxlqQz=F] | /(?:[^/\\\n]|\\.)*+/ | \#[^\n]*
      | [sy]([^\w\s\\]) (?:(?!\1)[^\\\n]|\\.)*+ \1 (?:(?!\1)[^\\\n]|\\.)*+ \1 [gpiImM0-9]*+ (?=[ \t]*(?:[;}\n]|\Z))
      | [aic] (?:[^\\\n]|\\.)* | [:btT] [ ]* \w*
  perl:
    accept: '(?s)[\s;]+|s([/|#,!])(?:(?!\1)[^\\]|\\.)*+\1(?:(?!\1)[^\\]|\\.)*+\1[gimsx]*(?=[\s;]|\Z)'
    refuse: '[@$]\{[^\d]|\(\?\??\{|\(\*\{|\$ENV|[@$]\w+[\[{]'
  # Code on the command line counts as the project's own, unless it names a way to run, delete, send or spy.
  python:
    refuse: |-
      (?x) \b(?: subprocess | pty | ctypes | socket | socketserver | urllib[23]? | requests | httpx | aiohttp | ftplib | smtplib
      | paramiko | boto3 | webbrowser | psycopg2? | pymysql | pymongo | pip | ensurepip | runpy | dotenv | keyring | netrc
      | urlopen | urlretrieve | redis | telnetlib | imaplib | poplib | xmlrpc | pexpect | send2trash | getpass
      | huggingface_hub | openai | anthropic | import_module | exec_module | rmtree | rmdir | removedirs | unlink | popen | getenv | expanduser | expandvars | __import__ | __builtins__ )\b
      | \b environb? \b (?! \[[^\]\n]{0,100}\] \s* = [^=] | \.setdefault ) | \b shutil\.move | \.download\(
      | (?i: \b(?:drop|truncate)\ (?:table|database) | \bdelete\ from\b )
      | \b http\.(?:client|server) | \b os \s*\.\s* (?:system|exec|spawn|posix_spawn|kill|remove|rename|chdir) | \.home\(
      | (?<![.\w]) (?:eval|exec) \s*\( | \b import \s+ os \s+ as | getattr\(\s*os\b | \b Path\(["']/["']
      | \b from \s+ (?:os|http|importlib) \s+ import \b (?! \ (?:path|metadata|resources|util) \ * (?:[;\n]|\Z) )
    paths: &quoted |-
      (?x) (?<=["']) (?: [a-z]+://[^\s"']+ | ~?/[\w.~-][^\s"']* | [\w./*-]*+ (?<=\w) | \.\w+\* | \.\.(?:/[\w./-]*)? ) (?=["'])
  javascript:
    refuse: |-
      (?x) \b(?: child_process | worker_threads | fetch | WebSocket | axios | dotenv | homedir | eval | Function | Deno | Bun
      | (?:rm|rmdir|unlink)(?:Sync)? )\b | \b process \b (?!\.(?:argv|cwd|exit|std|version|platform|arch))
      | ["'`] (?:node:)? (?:https?2?|net|tls|dgram|dns) ["'`] | \b(?:require|import) \( (?!\s*["'][^"']*["']\s*\))
    paths: *quoted

programs:
  # Text and numbers
  echo: {style: none, operands: [text], prints: arguments}
  printf: {operands: [text], options: {unknown: -v}}
  "true, false, :, sleep, expr, yes, tr, basename, dirname, wait, jobs, clear, tput, cal, bc": {style: none, operands: [text]}
  "test, [, [[": {style: none, operands: [test]}
  seq, nproc: {operands: [text], prints: number}
  whoami, id, uname, arch, groups, getconf, uptime, free, vm_stat, locale, tty, sw_vers, lsb_release, lscpu, lspci, lsblk, df:
    {operands: [text], others: text}
  date: {operands: [text], prints: word, options: {flag: -u, text: -d --date, read: -f --file, system: -s --set}}
  hostname: {operands: [system]}
  pwd: {prints: folder, options: {flag: -P -L}}
  which, type, whereis, pgrep, pidof: {operands: [text]}
  man: {operands: [mention], options: {unknown: -P -H --pager --html}}
  ps: {operands: [text], others: text, options: {secret: e eww auxe auxeww auxwwe axe axeww ewww -E}}
  lsof, ss, netstat: {operands: [text], others: text, options: {system: -K --kill}}
  nvidia-smi: {operands: [system], others: text, options: {text: -i -d -l, system: -r -pm -pl -c -ac -lgc -e --gpu-reset}, style: words}
  mktemp: {prints: temporary, options: {flag: -d -q, write: -p}}

  # Names and sizes
  ls, stat, du, realpath, readlink:
    {operands: [list], others: text, options: {text: --format --printf --exclude, read: --files0-from}}
  tree: {operands: [list], options: {text: -L -I -P, write: -o}}
  wc: {operands: [list], options: {flag: -l -c -w -m, read: --files0-from}, prints: word}
  file: {operands: [list], options: {read: -f -m, unknown: -C}}
  find:
    options:
      flag: -a -and -empty -prune -depth -xdev -mount -readable -writable -executable -true -false -quit -follow -daystart
      text: >-
        -type -xtype -maxdepth -mindepth -path -ipath -wholename -regex -iregex -regextype -lname -size -perm -user
        -group -mtime -mmin -atime -amin -ctime -cmin -newermt -links -inum
      list: -newer -samefile
      write: -fprint -fprint0 -fls
  fd, fdfind:
    operands: [text, list]
    options: {text: -e -t -d -E --extension --type --max-depth --exclude, list: --search-path --base-directory, unknown: -x -X --exec --exec-batch}

  # Reading
  cat, tac: {operands: [read], prints: input}
  head, tail: {operands: [read], options: {text: -n -c --lines --bytes}, prints: input}
  ? nl, rev, od, hexdump, strings, cmp, comm, paste, column, fold, fmt, expand, less, more, bat, zcat, cksum, md5, md5sum,
    sha1sum, sha256sum, sha512sum, shasum, diffstat, nm, objdump, readelf, ldd, otool, size, c++filt, cloc, tokei, join
  : {operands: [read], options: {unknown: --pager}}
  diff: {operands: [read], with: {-r --recursive: {takes_all: true}}, options: {text: -x -I --exclude --label, read: --from-file --to-file}}
  cut: {operands: [read], options: {text: -d -f -c -b --delimiter --fields --output-delimiter}}
  base64: {operands: [read], options: {write: -o --output}}
  sort:
    operands: [read]
    prints: input
    options: {flag: -u -r -n -V -z, text: -k -t -S, write: -o --output -T, unknown: --compress-program --files0-from}
  uniq: {operands: [read, write]}
  xxd: {operands: [read, write], options: {text: -l -s -c -g}}
  grep, egrep, fgrep, zgrep:
    operands: [text, read]
    with:
      -r -R --recursive: {operands: [search, read], sought: variable}
      --include -l -L -c -q: {sought: null}
    instead: -e -f --regexp --file
    prints: input
    options:
      flag: -v -i -E -F -w
      search: -e --regexp
      read: -f --file
      glob: --include
      text: -A -B -C -m -d -D --exclude --exclude-dir --max-count --context --after-context --before-context
  rg, ag:
    operands: [text, read]
    with:
      -u -. --hidden --unrestricted --no-ignore: {operands: [search, read], sought: variable}
      -t --type -l -c -q --files: {sought: null}
    instead: -e -f --regexp --file --files --type-list
    options:
      search: -e --regexp
      read: -f --file
      glob: -g --glob --iglob
      text: -A -B -C -m -M -t -T -r -j --type --type-not --replace --max-count --max-depth --context --sort --color
      unknown: --pre --hostname-bin --pager
  sed, gsed:
    operands: [sed, read]
    instead: -e --expression
    options: {sed: -e --expression, suffix: -i -I --in-place, unknown: -f --file}
    with: {-i -I --in-place: {operands: [sed, write]}}
  awk, gawk, mawk:
    {operands: [awk, read], options: {text: -F -v, unknown: -f -i -e -E -l -o -p -d -W --file --include --source --exec --load}}
  jq: {operands: [jq, read], options: {unknown: -f --from-file}}
  yq: {operands: [jq, use], options: {unknown: --from-file}}

  # Writing
  mkdir: {operands: [folder], options: {text: -m --mode}}
  touch, tee, dos2unix, strip, ar, ranlib, split: {operands: [write]}
  gzip, gunzip, bzip2, xz, zstd: {operands: [write], with: {-r --recursive: {operands: [remove]}}}
  rmdir: {operands: [delete]}
  cp:
    operands: [mention]
    last: into
    takes_all: true
    options: {unknown: -t --target-directory -S --suffix -s --symbolic-link -l --link --parents}
  mv: {operands: [move], last: into, options: {unknown: -t --target-directory -S --suffix}}
  ln: {operands: [write], options: {write: -t --target-directory}}
  rm, unlink: {operands: [delete], with: {-r -R --recursive: {operands: [remove]}}}
  chmod: {operands: [mode, write], options: {system: -R --recursive}}
  patch:
    {operands: [write], options: {read: -i --input, write: -o --output -r --reject-file -B, cd: -d --directory, text: -p}}
  apply_patch, applypatch: {style: none, operands: [patch], input: patch}
  tar:
    takes_all: true
    with: {-C --directory: {takes_all: false}}
    options:
      write: -f --file -C --directory
      text: --exclude
      destroy: --remove-files
      unknown: -P -I -T -F --absolute-names --to-command --use-compress-program --checkpoint-action --files-from --rsh-command --info-script
  zip: {takes_all: true, options: {destroy: -m --move, unknown: -T --unzip-command}}
  unzip: {options: {write: -d}}
  jar, zipinfo, xmllint, iconv, unix2dos: {}

  # Programs that run another
  sh, bash, zsh, dash, ksh:
    operands: [script]
    input: shell
    options: {flag: -e -u -x -l -v -n --login --norc --noprofile, text: -o}
    with: {-c: {operands: [shell]}}
  "source, .": {operands: [script], input: shell}
  activate: {}
  env: {operands: [command], bare: secret, options: {flag: -i, text: -u --unset, cd: -C --chdir}}
  timeout, gtimeout: {operands: [text, command], options: {flag: --foreground --preserve-status -v, text: -k -s --kill-after --signal}}
  time: {operands: [command], options: {flag: -p -v -l, text: -f, write: -o}}
  nice: {operands: [command], options: {text: -n}}
  nohup, exec: {operands: [command]}
  stdbuf: {operands: [command], options: {text: -o -e -i}}
  command: {operands: [command], with: {-v -V: {operands: [text]}}}
  xargs: {operands: [command], options: {flag: -0 -r -t --null --no-run-if-empty, text: -n -P -L -I}}
  valgrind: {operands: [command], options: {flag: -q -s --tool --leak-check --track-origins --show-leak-kinds --error-exitcode --log-file}}
  strace, ltrace: {operands: [command], options: {flag: -f -c -t -T, text: -e -s, write: -o}}
  perf stat, record: {operands: [command], options: {flag: -g -d, text: -e -r -F, write: -o}}
  kill: {operands: [job], style: none}

  # Git
  git:
    operands: [unknown]
    options: {flag: --no-pager -P --no-optional-locks --version, cd: -C, setting: -c}
  ? git status, diff, log, show, blame, annotate, shortlog, describe, whatchanged, diff-tree, diff-index, diff-files,
    range-diff, cherry, rev-list, name-rev, show-ref, show-branch, for-each-ref, ls-tree, cat-file,
    count-objects, fsck, version
  : operands: [mention]
    options:
      text: -S -G --grep --author --since --until --format --date --exclude
      flag: --pretty --text
      write: --output
      unknown: --ext-diff
    others: text
    with: {--name-only: {prints: names}}
  git check-ignore, check-attr: {operands: [list]}
  git symbolic-ref: {operands: [text, unknown], options: {destroy: -d --delete}}
  git merge-base: {operands: [mention], prints: word}
  git rev-parse:
    {operands: [mention], prints: word, options: {flag: --short --verify --abbrev-ref}, with: {--show-toplevel: {prints: project}}}
  git ls-files: {operands: [list], prints: names, options: {flag: -z -m}}
  git grep:
    operands: [text, mention]
    instead: -e -f
    options: {read: -f, text: -e -A -B -C, unknown: -O --open-files-in-pager}
  git add, init, write-tree, hash-object: {operands: [mention], options: {unknown: --template --separate-git-dir}}
  git commit: {operands: [mention], options: {text: -m --message --author --date --trailer, read: -F --file -t --template}}
  git merge, cherry-pick, revert: {operands: [mention], options: {text: -m -X --message, read: -F --file}}
  git apply, am: {operands: [read], options: {unknown: --unsafe-paths --directory, text: --exclude --include}}
  git format-patch: {operands: [mention], options: {write: -o --output --output-directory}}
  git mv: {operands: [write]}
  git rm: {operands: [delete], with: {-r: {operands: [remove]}, --cached: {operands: [list]}}, options: {destroy: -f --force}}
  git reset: {operands: [mention], options: {destroy: --hard --merge --keep}}
  git checkout:
    operands: [branch, destroy]
    options: {text: -b, destroy: -- -f -B -p -m --force --patch --ours --theirs --merge --pathspec-from-file}
  git switch: {operands: [text], options: {destroy: -f -C --force --discard-changes --force-create}}
  git restore: {operands: [destroy], options: {destroy: -W --worktree --pathspec-from-file}, with: {-S --staged: {operands: [list]}}}
  git branch: {operands: [text], others: text, options: {destroy: -D -M -C -f --force}}
  git tag: {operands: [text], others: text, options: {text: -m, read: -F --file, destroy: -d -f --delete --force}}
  git stash: {operands: [mention], options: {flag: -u -q -k -a --include-untracked --keep-index --staged, text: -m --message}}
  git stash push, save, pop, apply, list, show: {operands: [mention], options: {text: -m --message}}
  git stash drop, clear: &destroy {effect: destroy}
  git clean: {operands: [list], effect: destroy, options: {text: -e --exclude}, with: {-n --dry-run: {effect: null}}}
  git rebase: {effect: destroy, with: {--continue --abort: {effect: null}}}
  git config:
    operands: [setting, text]
    options: {system: --global --system, unknown: -f --file -e --edit --rename-section, secret: -l --list --get-regexp}
    with: {--get --get-all: {operands: [text]}}
  git remote: {operands: [unknown], options: {flag: -v --verbose}}
  git remote get-url: {operands: [text]}
  git reflog: {operands: [mention], options: {flag: --oneline --all --date, text: -n}}
  git reflog expire, delete, drop: *destroy
  git worktree: &parent {operands: [unknown]}
  git worktree list, add: {options: {text: -b, destroy: -B -f --force}}
  git submodule: *parent
  git submodule status: {}
  git bisect: *parent
  git bisect start, good, bad, skip, reset, log: {}
  git filter-branch, filter-repo, update-ref, gc, prune, replace: *destroy
  git push, pull, fetch, clone, ls-remote, send-email, lfs: &network {effect: network}

  # Python
  python, pypy, py:
    operands: [script]
    input: python
    instead: -c -V
    options: {flag: -u -B -O -E -I -s -S -q -v -b, text: -W -X, python: -c, module: -m}
  pytest, py.test, unittest, nose2, doctest:
    options: {text: -k -m -W --tb --durations --deselect, remove: --basetemp, network: --pastebin}
  ? ruff, black, isort, flake8, pylint, mypy, pyright, ty, pyflakes, pycodestyle, bandit, yapf, autopep8, codespell,
    pydocstyle, pyupgrade, autoflake, vulture, radon, basedpyright, pyrefly, tabnanny, dis, ast, tokenize, sysconfig,
    platform, site, lint-imports, py_compile, compileall, json.tool, cython, sphinx-build, sphinx-apidoc, pydoc
  : {}
  venv, virtualenv: {with: {--clear: {operands: [remove]}}}
  flask: *parent
  flask routes: {}
  tox, nox: {options: {task: -e -s --session}}
  timeit: {operands: [python], options: {python: -s, text: -n -r}}
  cProfile: {operands: [script], options: {write: -o, text: -s}}
  coverage: *parent
  coverage run: {operands: [script], options: {flag: -a -p --branch, use: --source --include --omit, module: -m}}
  coverage report, html, xml, json, combine, erase: {}
  pre-commit, alembic: *parent
  pre-commit run: {}
  alembic revision, history, heads, current, show, check: {options: {text: -m --message}}
  mkdocs: *parent
  mkdocs build, serve: {}
  django-admin, django: {operands: [task, use]}
  pip: {operands: [unknown], options: {flag: -V -q}}
  pip list, show, freeze, check: {operands: [text]}
  pip install, uninstall, download, wheel: &install {effect: install}
  uv, poetry, pdm, pipenv, hatch, conda, mamba, bundle: *parent
  uv|poetry|pdm|pipenv|hatch run:
    {operands: [command], options: {flag: -q --frozen --locked --no-sync --offline, text: --extra --group --package, install: --with}}
  uv|poetry|pdm|conda|bundle list, show, tree, check, info, venv: {}
  uv|poetry|pdm|hatch build, test, fmt: {}
  uv|poetry|pdm|pipenv|conda|mamba|bundle add, remove, install, sync, lock, update, create: *install
  uv pip: *parent
  uv pip list, show, freeze: {operands: [text]}

  # JavaScript
  node, tsx, ts-node:
    operands: [script]
    input: javascript
    instead: -e -p --eval --print -v --test
    options:
      flag: --check -c --no-warnings --enable-source-maps --experimental-strip-types --experimental-vm-modules --input-type --max-old-space-size
      javascript: -e -p --eval --print
      use: -r --require --import
  npm, bun:
    operands: [unknown]
    options: {flag: -s -v -r --silent, text: -w --workspace --filter -F, cd: --prefix -C --cwd --dir}
  pnpm: {operands: [build, use], options: {flag: -s -v -r -w --silent, text: --filter -F, cd: -C --dir}}
  yarn: {operands: [build, use], bare: install, options: {flag: -s --silent, cd: --cwd}}
  npm|pnpm|yarn|bun run, run-script: {operands: [task, use]}
  npm|pnpm|yarn|bun test, t, start, build, dev, lint, format, typecheck, check, ls, list, why, explain: {}
  npm|pnpm|yarn|bun install, i, ci, add, remove, uninstall, update, upgrade, link, dlx: *install
  npm|pnpm|yarn|bun publish, unpublish, login, view, audit, outdated: *network
  yarn workspace: {operands: [text, build, use]}
  npm pack: {}
  npm pkg: *parent
  npm pkg get: {operands: [text]}
  deno run: {operands: [script], options: {flag: -q --check --allow-read}}
  npm|pnpm|yarn exec: {operands: [command]}
  npx, bunx: {operands: [command], options: {flag: --no-install --no, install: -y --yes -p --package}}
  ? tsc, vue-tsc, eslint, prettier, biome, oxlint, stylelint, webpack, rollup, esbuild, tsup, ava, tsgo, svelte-check, knip,
    babel, swc, sass, postcss, tailwindcss, typedoc, madge
  : {}
  prisma, ng, cypress: *parent
  prisma generate, validate, format: {}
  ng build, test, lint, generate, g: {}
  cypress run: {}
  pnpm|yarn tsc, eslint, prettier, jest, vitest, biome: {options: {text: -t}}
  jest, vitest, mocha: {options: {text: -t -g --testNamePattern --grep}}
  vite, next, nuxt, astro, playwright, deno: *parent
  vite|next|nuxt|astro|playwright|deno build, dev, lint, test, check, fmt, preview: {}
  turbo, nx, just, task, rake, gulp, invoke: {operands: [make]}

  # Compiled languages
  make, gmake, ninja:
    operands: [make]
    options: {cd: -C --directory, read: -f --file --makefile, unknown: -E --eval}
  cmake:
    operands: [mention]
    others: mention
    style: words
    options: {write: -B --build, mention: -D -S, text: -G --config, make: -t --target, install: --install, unknown: -E -P}
  ctest: {options: {text: -R -E -L, unknown: -S -D}}
  meson: *parent
  meson setup, compile, test: {}
  cc, c++, gcc, g++, clang, clang++, nvcc, gfortran, ld, as, rustc, javac, swiftc:
    operands: [mention]
    others: mention
    style: words
    options: {write: -o -MF -d --out-dir, mention: -I -L -isystem, text: -D, unknown: -wrapper}
  ? clang-format, clang-tidy, cppcheck, gcov, lcov, doxygen, shellcheck, shfmt, rustfmt, gofmt, goimports,
    staticcheck, golangci-lint, yamllint, markdownlint, hadolint, actionlint, gofumpt, gotestsum, javap, javadoc, kotlinc,
    ktlint, swiftlint, autoreconf, autoconf, automake, bison, flex, addr2line, gprof, llvm-cov, protoc
  : {}
  pkg-config: {operands: [text], options: {flag: --cflags --libs --static}, prints: option}
  gdb:
    style: words
    options: {debugger: -ex -iex --ex --eval-command, system: -p --pid, unknown: -x -ix --command --init-command}
    effect: unknown  # it would run whatever is typed into it later
    with: {-batch --batch: {effect: null}}
  cargo: {operands: [unknown], options: {flag: -q -V --list --offline --locked +nightly +stable}}
  cargo build, b, check, c, test, t, nextest, bench, clippy, fmt, fix, doc, tree, metadata, new, init, expand, llvm-cov:
    {options: {unknown: --config}}
  cargo clean: {options: {remove: --target-dir, unknown: --config}}
  cargo run, r: {operands: [make, use], options: {unknown: --config}}
  cargo install, uninstall, add, remove, update: *install
  cargo publish, yank, login: *network
  go: *parent
  go build, test, vet, fmt, generate, list, doc, version:
    {style: words, options: {text: -run -bench -skip -tags -ldflags, write: -o, unknown: -exec -toolexec -vettool}}
  go run: {operands: [task, use], style: words, options: {unknown: -exec -toolexec}}
  go env: {operands: [text], options: {system: -w -u}}
  go get, install: *install
  go mod, tool: *parent
  go tool cover, vet, nm, objdump: {style: words}
  go mod tidy, download: *install
  go mod init, verify, graph, why: {}
  mvn, mvnw, gradle, gradlew, sbt, bazel: {operands: [make]}
  java: {operands: [use], style: words}
  swift, mix, zig, dart, flutter, stack, cabal: *parent
  dotnet: {operands: [unknown], options: {flag: --info --list-sdks --list-runtimes}}
  dotnet|swift|mix|zig|dart|flutter|stack|cabal build, test, run, format, fmt, compile, analyze, clean: {options: {text: --filter}}
  dotnet sln, list: {}
  dotnet new, ef: *parent
  dotnet new console, classlib, web, webapi, mvc, xunit, nunit, mstest, sln, gitignore: {}
  dotnet ef migrations: *parent
  dotnet ef migrations add, list, script: {}

  # Other languages
  ruby, php, lua, Rscript: {operands: [script], bare: unknown, options: {flag: -w -l -c, use: -I}}
  perl:
    operands: [script]
    bare: unknown
    instead: -e
    options: {flag: -p -n -w -l -c, suffix: -i, perl: -e}
  bundle exec: {operands: [command]}
  rspec, rubocop, standardrb, brakeman, phpunit, pest, phpstan, psalm, phpcs, pint: {}
  rails, artisan: {operands: [unknown]}
  rails test, routes, generate, g, about, zeitwerk:check: {}

  # Harmless uses of programs that otherwise need a person
  composer test, validate, show: {}
  gem list: {operands: [text]}
  rustup show: {}
  terraform fmt, validate: {style: words}
  apt list, search, show: {operands: [text]}
  dpkg: {operands: [text], effect: install, with: {-l -L -s --list: {effect: null}}}

  # Needs a person
  ? curl, wget, ssh, scp, sftp, rsync, nc, ncat, socat, telnet, ftp, ping, dig, nslookup, http, gh, glab, aws, gcloud,
    gsutil, az, kubectl, helm, terraform, pulumi, ansible, ansible-playbook, vercel, netlify, heroku, fly, twine, psql,
    mysql, mongosh, redis-cli, mail, sendmail, ngrok
  : *network
  apt, apt-get, dnf, yum, apk, pacman, brew, snap, gem, pipx, uvx, rustup, composer: *install
  ? sudo, su, doas, chown, chgrp, mount, umount, systemctl, service, launchctl, crontab, at, pkill, killall, reboot,
    shutdown, docker, podman, iptables, useradd, passwd, open, osascript
  : {effect: system}
  dd, shred, truncate, mkfs, fdisk, wipefs: *destroy
  printenv, history, security, gpg, pass, op, vault, ssh-add, ssh-keygen: {effect: secret}
