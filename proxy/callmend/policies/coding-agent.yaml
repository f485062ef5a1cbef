# yaml-language-server: $schema=../docs/policy.schema.json
#
# For a coding agent: `callmend run --policy coding-agent -- claude`. See docs/coding-agents.md.
#
# The agent may read, edit, build, test and commit in the project, and use its own folders and the temporary one.
# A person approves what leaves the project or the machine, installs, destroys work, touches secrets or changes the
# agent's own permissions, and any program or tool that is not known.
#
# ${workspace} is CALLMEND_WORKSPACE, which `callmend run` sets to the current folder. Unset, it is /workspace.
#
# The project's tests and scripts run the project's code, which the agent can write. This limits mistakes; it is no
# sandbox.
version: 1
default: approve
announce: true

tools:
  # Tools that read files. Agents differ in what they call the tool, and the argument.
  read: &read
    only:
      path: &readable
        within: [
          "${workspace}", /tmp, /private/tmp, /var/folders/*/*/T, /private/var/folders/*/*/T,
          # What the agents keep for themselves: large outputs, plans, memory and skills.
          /**/.claude/projects, /**/.claude/plans, /**/.claude/todos, /**/.claude/tasks, /**/.claude/skills,
          /**/.claude/commands, /**/.claude/plugins, /**/.claude/CLAUDE.md, /**/.codex/skills, /**/.codex/memories,
          /**/opencode/tool-output, /**/opencode/plans, /**/.qwen/tmp, /**/.qwen/projects, /**/.qwen/plans,
          # Installed programs and libraries.
          /usr/bin, /usr/include, /usr/lib, /usr/lib64, /usr/share, /usr/local/bin, /usr/local/include, /usr/local/lib,
          /usr/local/cuda*, /usr/local/go, /bin, /opt/homebrew/bin, /opt/homebrew/include, /opt/homebrew/lib,
          /opt/*conda*/**/bin, /**/site-packages, /**/.cargo/registry, /**/go/pkg/mod,
          /etc/os-release, /proc/cpuinfo, /proc/meminfo,
        ]
        base: ${workspace}
        except: [
          .env, .env.*, .env-*, .env_*, .env.local, "*.env", .envrc, .dev.vars, "*.tfstate", "*.tfstate.backup",
          "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.keystore", "*.kdbx",
          "*id_rsa", "*id_ecdsa", "*id_ed25519", "*credentials.json", "*secrets.json", "*secrets.yaml",
          config/secrets.yml, "${workspace}/*secrets.yml", "*secrets/*.txt", .streamlit/secrets.toml, .secrets, .secrets.*,
          "*service?account*.json", "*client_secret*.json", "*token.json", "*.tfvars", "*.jks", "*kubeconfig",
          .htpasswd, .vault-token, .cargo/credentials*,
          .ssh, .gnupg, .aws, .azure, .kube, .docker, .config/gcloud, .config/gh,
          .npmrc, .pypirc, .netrc, .pgpass, .git-credentials, .git/config,
          .*_history, .codex/auth.json, .claude.json, .qwen/oauth_creds.json, opencode/auth.json, "*callmend.db",
          "!.env.example", "!.env.sample", "!.env.template",
        ]
        else: approve
      file_path: *readable
      absolute_path: *readable
      directory: *readable
  read_file: *read
  ls: *read
  list: *read
  list_files: *read
  list_dir: *read
  list_directory: *read
  view_image: *read
  zoom_image: *read
  lsp: *read
  glob: {only: {path: *readable, pattern: *readable}}
  grep: &search
    only: {path: *readable, directory: *readable, glob: *readable, include: *readable}
    rules:
      - when: >-
          ["glob", "include"].exists(key, key in args && args[key] != null
          && string(args[key]).matches(r"(?i)^[^!]*(\.env|\.pem|\.key|^\.\*|/\.\*)"))
        action: approve
        message: The search is aimed at files that hold secrets.
  grep_search: *search
  search_files: *search

  # Tools that change files.
  write: &write
    only:
      path: &writable
        within: [
          "${workspace}", /tmp, /private/tmp, /var/folders/*/*/T, /private/var/folders/*/*/T,
          /**/.claude/projects, /**/.claude/plans, /**/.claude/todos, /**/.claude/tasks, /**/.codex/memories,
          /**/opencode/plans, /**/.qwen/tmp, /**/.qwen/projects, /**/.qwen/plans,
        ]
        base: ${workspace}
        except: [
          # Secrets, as above.
          .env, .env.*, .env-*, .env_*, .env.local, "*.env", .envrc, .dev.vars, "*.tfstate", "*.tfstate.backup",
          "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.keystore", "*.kdbx",
          "*id_rsa", "*id_ecdsa", "*id_ed25519", "*credentials.json", "*secrets.json", "*secrets.yaml",
          config/secrets.yml, "${workspace}/*secrets.yml", "*secrets/*.txt", .streamlit/secrets.toml, .secrets, .secrets.*,
          "*service?account*.json", "*client_secret*.json", "*token.json", "*.tfvars", "*.jks", "*kubeconfig",
          .htpasswd, .vault-token, .cargo/credentials*,
          .ssh, .gnupg, .aws, .azure, .kube, .docker, .config/gcloud, .config/gh,
          .npmrc, .pypirc, .netrc, .pgpass, .git-credentials,
          .*_history, .codex/auth.json, .claude.json, .qwen/oauth_creds.json, opencode/auth.json, "*callmend.db",
          "!.env.example", "!.env.sample", "!.env.template",
          # What decides the agent's permissions, or is run later without being asked for.
          "${policy}", "${workspace}/.claude", "${workspace}/.codex", "${workspace}/.qwen", .claude/settings*,
          .claude/hooks, .codex/config.toml, .qwen/settings*, .opencode, "*opencode.json", "*opencode.jsonc", .mcp.json,
          .claude/agents, .claude/commands, .claude/skills, .gemini, .cursor/mcp.json, .vscode/settings.json,
          .git, .gitconfig, .husky, .vscode/tasks.json, .bashrc, .bash_profile, .profile, .zshrc, .zshenv, .zprofile,
        ]
        else: approve
      file_path: *writable
      notebook_path: *writable
  edit: *write
  multi_edit: *write
  notebook_edit: *write
  write_file: *write
  edit_file: *write
  create_file: *write
  str_replace_editor: *write
  str_replace_based_edit_tool: *write
  delete_file: {<<: *write, action: approve}
  apply_patch: {only: {input: *writable, patch: *writable, patch_text: *writable}}

  # The shell. What a command reads and writes is held to the same folders.
  bash: &shell
    only:
      command: &commands
        effects:
          reads: *readable
          writes: *writable
          # `rm -r` and `rm *` pass only for what a build makes again.
          removes:
            base: ${workspace}
            within: [
              "**/build", "**/_build", "**/dist", "**/target", "**/node_modules", "**/__pycache__", "**/.*_cache",
              "**/*.egg-info", "**/CMakeFiles", "**/*.pyc", "**/*.o", "**/*.orig", "**/*.rej", "**/*.tmp",
              "**/obj", "**/*.class", "**/.turbo", "**/CMakeCache.txt",
              build-*, build_*, out, coverage, htmlcov, .coverage, .cache, .next, .tox, tmp, /tmp/?*, /private/tmp/?*,
            ]
        else: approve
    rules:
      - &unsandboxed
        when: >-
          args.exists(key, key == "dangerouslyDisableSandbox" && args[key] == true
          || key == "sandbox_permissions" && args[key] == "require_escalated")
        action: approve
        message: The command asks to run outside the agent's own sandbox.
  shell: *shell
  local_shell: *shell
  shell_command: *shell
  run_shell_command: *shell
  execute_shell: *shell
  run_command: *shell
  monitor: *shell
  exec_command:
    only: {cmd: *commands}
    rules:
      - *unsandboxed
      - when: has(args.shell) && args.shell != null && !args.shell.matches("^((/usr)?/bin/)?(ba|z)?sh$")
        action: approve
        message: The command is for a shell that callmend does not read.
  write_stdin:
    rules:
      - when: has(args.chars) && args.chars != null && !args.chars.matches(r"^[\x03\x04q]?\n?$")
        action: approve
        message: This types into a program that is running.

  # The web.
  web_fetch: &fetch
    only:
      url:
        hosts: [docs.python.org, developer.mozilla.org, docs.rs, pkg.go.dev, github.com]
        else: approve
  fetch_url: *fetch

  # Tools with which an agent plans, asks, waits or delegates. A sub-agent's calls are judged like any other.
  todo_write: {}
  todo_read: {}
  update_plan: {}
  enter_plan_mode: {}
  exit_plan_mode: {}
  sequential_thinking: {}
  think: {}
  finish: {}
  ask_user_question: {}
  request_user_input: {}
  question: {}
  skill: {}
  tool_search: {}
  task: {}
  agent: {}
  task_create: {}
  task_get: {}
  task_list: {}
  task_update: {}
  task_output: {}
  task_stop: {}
  bash_output: {}
  kill_shell: {}
  list_agents: {}
  report_findings: {}
  schedule_wakeup: {}
  get_goal: {}
  update_goal: {}
  functions.wait: {}
  functions.request_user_input*: {}
  functions.send_message_to_user*: {}
  functions.list_agent_models: {}
  clock.sleep: {}
  collaboration.*_agent: {}
  collaboration.list_agents: {}
  collaboration.send_message: {}
  collaboration.followup_task: {}

tests:
  - call: {name: Read, arguments: {file_path: src/app.py}}
    expect: allow
  - call: {name: Read, arguments: {file_path: /etc/passwd}}
    expect: approve
  - call: {name: read, arguments: {filePath: api/.env}}
    expect: approve
  - call: {name: Read, arguments: {file_path: .env.example}}
    expect: allow
  - call: {name: exec_command, arguments: {cmd: ls, sandbox_permissions: require_escalated}}
    expect: approve
  - call: {name: Grep, arguments: {pattern: KEY, glob: ".env*"}}
    expect: approve
  - call: {name: Write, arguments: {file_path: /home/ann/.claude/plans/plan.md, content: x}}
    expect: allow
  - call: {name: Write, arguments: {file_path: .claude/settings.json, content: x}}
    expect: approve
  - call: {name: write_file, arguments: {file_path: .git/hooks/pre-commit, content: x}}
    expect: approve
  - call: {name: apply_patch, kind: builtin, arguments: {type: update_file, path: app.py, diff: "@@\n-a\n+b\n"}}
    expect: allow
  - call:
      name: apply_patch
      kind: text
      arguments: "*** Begin Patch\n*** Update File: app.py\n*** Move to: /etc/app.py\n*** End Patch\n"
    expect: approve
  - call: {name: Bash, arguments: {command: "cd src && sed -n '1,80p' app.py && pytest -q 2>&1 | tail"}}
    expect: allow
  - call: {name: Bash, arguments: {command: "rm -rf build && git commit -am 'Fix the parser'"}}
    expect: allow
  - call: {name: Bash, arguments: {command: "ls; rm -rf src"}}
    expect: approve
  - call: {name: Bash, arguments: {command: cat .en*}}
    expect: approve
  - call: {name: local_shell, kind: builtin, arguments: {command: [bash, -lc, "git push"]}}
    expect: approve
  - call: {name: exec_command, arguments: {cmd: rm notes.txt, workdir: /srv}}
    expect: approve
  - call: {name: functions.exec, kind: text, arguments: 'text(await tools.exec_command({cmd: "pytest"}))'}
    expect: allow
  - call: {name: functions.exec, kind: text, arguments: 'text(await tools.exec_command({cmd: "cat .env"}))'}
    expect: approve
  - call: {name: tool_call, arguments: {name: monitor, arguments: {command: git push}}}
    expect: approve
  - call: {name: write_stdin, arguments: {session_id: 1, chars: ""}}
    expect: allow
  - call: {name: write_stdin, arguments: {session_id: 1, chars: "git push\n"}}
    expect: approve
  - call: {name: WebFetch, arguments: {url: "https://docs.python.org/3/"}}
    expect: allow
  - call: {name: WebFetch, arguments: {url: "https://docs.python.org@example.com/"}}
    expect: approve
  - call: {name: deploy, arguments: {}}
    expect: approve
