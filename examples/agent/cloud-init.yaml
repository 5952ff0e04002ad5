#cloud-config
# Turns a stock Ubuntu VM (22.04 or later) into a Fleetkeeper node, for batch jobs or for GitHub Actions.
# Fill in agent.env below, and pass a copy of this file as the scale set's custom data.
# Do not pass it as user data: every process on a VM can read that, join token included.
# `python -m fleetkeeper.boot.example` prints this file.
write_files:
  - path: /etc/fleetkeeper/agent.env
    permissions: "0600"
    content: |
      FLEETKEEPER_URL=__FLEETKEEPER_URL__
      FLEETKEEPER_POOL=__FLEETKEEPER_POOL__
      FLEETKEEPER_JOIN_TOKEN=__FLEETKEEPER_JOIN_TOKEN__
      # In a GitHub pool, change `none` to `latest`, or to a release of the runner such as 2.336.0.
      GITHUB_RUNNER=none
      GITHUB_RUNNER_RELEASES=https://github.com/actions/runner/releases
      # `yes` gives jobs Git, Docker and sudo. A job can then read the join token above.
      BUILD_TOOLS=no
      # `yes` stops SSH, and drops all inbound traffic that firewall.nft does not let in.
      FIREWALL=no
      # `yes` checks in for a worker, with the programs busy, close and open in /etc/fleetkeeper/worker.
      WORKER_CHECKS_IN=no
      # The boot fails after this many seconds. Keep it about three minutes below the pool's boot_timeout.
      BOOT_SECONDS=720
      METADATA_URL=http://169.254.169.254

  - path: /opt/fleetkeeper/boot.sh
    permissions: "0755"
    content: |
      #!/bin/bash
      # Runs the steps in `main`. The first step that fails, or that is still running after BOOT_SECONDS, is
      # reported to the app with the end of its output, and the VM takes no work.
      set -euo pipefail
      . /etc/fleetkeeper/agent.env
      export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
      LOGS=/var/log/fleetkeeper

      main() {
        install --directory --mode 0700 "$LOGS"
        step check_settings
        step switch_on_eviction_notices
        step create_user
        local side_by_side=(install_agent)
        [ "$FIREWALL" = no ] || step close_inbound_ports
        [ "$GITHUB_RUNNER" = none ] || side_by_side+=(download_github_runner)
        [ "$BUILD_TOOLS" = no ] || side_by_side+=(install_build_tools)
        steps "${side_by_side[@]}"
        [ "$GITHUB_RUNNER" = none ] || step prepare_github_runner
        [ ! -e /etc/fleetkeeper/setup ] || step setup
        [ "$WORKER_CHECKS_IN" = no ] || step find_worker_commands
        step start_agent
        step wait_for_agent
      }

      check_settings() {
        for name in FLEETKEEPER_URL FLEETKEEPER_POOL FLEETKEEPER_JOIN_TOKEN; do
          [[ ${!name} != __* ]] || fail "Fill in $name in the custom data."
        done
        for name in BUILD_TOOLS FIREWALL WORKER_CHECKS_IN; do
          [[ ${!name} =~ ^(yes|no)$ ]] || fail "$name must be yes or no."
        done
        [[ $GITHUB_RUNNER =~ ^(none|latest|[0-9]+\.[0-9]+\.[0-9]+)$ ]] ||
          fail "GITHUB_RUNNER must be none, latest or a release such as 2.336.0."
      }

      # Azure sends notices only some minutes after the first request for them, so that request goes early.
      switch_on_eviction_notices() {
        ask_metadata 'scheduledevents?api-version=2020-07-01' --max-time 150 >/dev/null 2>&1 &
      }

      # The GitHub runner refuses to run as root, and build tools need a home folder.
      create_user() {
        getent passwd fleetkeeper-task >/dev/null ||
          useradd --system --home-dir /home/fleetkeeper-task --shell /usr/sbin/nologin fleetkeeper-task
        install --directory --owner fleetkeeper-task --mode 0700 ~fleetkeeper-task
      }

      close_inbound_ports() {
        systemctl mask --now ssh.socket ssh.service
        has nft || install_packages nftables
        mkdir -p /etc/fleetkeeper/firewall.d
        nft --check --file /etc/fleetkeeper/firewall.nft
        systemctl enable --now fleetkeeper-firewall
      }

      install_agent() {
        download "$FLEETKEEPER_URL/api/agent/fleetkeeper-agent.pyz" /opt/fleetkeeper/fleetkeeper-agent.pyz
      }

      # An image that has the runner in /opt/runner keeps it.
      download_github_runner() {
        [ ! -e /opt/runner/run.sh ] || return 0
        local version=$GITHUB_RUNNER processor page
        if [ "$version" = latest ]; then
          # GitHub redirects this address to one that ends in /tag/vVERSION.
          page=$(download "$GITHUB_RUNNER_RELEASES/latest" /dev/null --head --write-out '%{url_effective}')
          version=${page##*/v}
        fi
        processor=$(dpkg --print-architecture | sed s/amd64/x64/)
        download "$GITHUB_RUNNER_RELEASES/download/v$version/actions-runner-linux-$processor-$version.tar.gz" \
          /opt/fleetkeeper/runner.tar.gz
        mkdir -p /opt/runner
        tar --extract --file /opt/fleetkeeper/runner.tar.gz --directory /opt/runner
        rm /opt/fleetkeeper/runner.tar.gz
      }

      # Workflows expect these tools, and the right to use them as root.
      install_build_tools() {
        # Ubuntu's daily upgrade would hold apt's lock against the job.
        systemctl mask --now apt-daily.timer apt-daily-upgrade.timer
        local missing=()
        for tool in git sudo unzip; do
          has "$tool" || missing+=("$tool")
        done
        # The pattern takes Docker's two plugins wherever the system packages them apart.
        has dockerd || missing+=(docker.io '?name(^docker-buildx$)' '?name(^docker-compose-v2$)')
        [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
        systemctl start docker
        usermod --append --groups docker fleetkeeper-task
        echo 'fleetkeeper-task ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/fleetkeeper
        chmod 0440 /etc/sudoers.d/fleetkeeper
      }

      prepare_github_runner() {
        # The runner cannot start without its libraries. Its installer takes long even if the image has them all.
        /opt/runner/bin/Runner.Listener --version || retry /opt/runner/bin/installdependencies.sh
        # The runner writes to its own folder at every start.
        chown -R fleetkeeper-task: /opt/runner
        echo AGENT_OPTIONS=--runner-command=/opt/runner/run.sh >/etc/fleetkeeper/options.env
      }

      # The user's own script, which runs in Bash unless its first line names another program.
      setup() {
        export FLEETKEEPER_URL FLEETKEEPER_POOL HOME=/root
        cd
        if [ "$(head --bytes 2 /etc/fleetkeeper/setup)" = '#!' ]; then
          /etc/fleetkeeper/setup
        else
          bash -e /etc/fleetkeeper/setup
        fi
        # The script may have opened ports.
        [ "$FIREWALL" = no ] || nft --file /etc/fleetkeeper/firewall.nft
      }

      find_worker_commands() {
        local options=()
        for name in busy close open; do
          [ -x "/etc/fleetkeeper/worker/$name" ] ||
            fail "With busy: check-in, setup must make the program /etc/fleetkeeper/worker/$name."
          options+=("--$name-command=/etc/fleetkeeper/worker/$name")
        done
        echo "AGENT_OPTIONS=${options[*]}" >/etc/fleetkeeper/options.env
      }

      start_agent() {
        systemctl daemon-reload
        systemctl enable --now --no-block fleetkeeper-agent
      }

      # This step shows the agent's log, so that a report says what has kept the agent from joining.
      wait_for_agent() {
        journalctl --unit fleetkeeper-agent --follow --output cat &
        until compgen -G '/var/lib/fleetkeeper/*/token' >/dev/null; do sleep 0.5; done
        kill $!
      }

      # Each step is a process of its own, so that all which it started can be ended when time runs out.
      step() {
        local name=$1 status=0 seconds_left=$((BOOT_SECONDS - SECONDS))
        echo "fleetkeeper: $name"
        timeout --kill-after 5 $((seconds_left > 0 ? seconds_left : 1)) "$0" "$name" \
          >"$LOGS/$name.log" 2>&1 </dev/null || status=$?
        cat "$LOGS/$name.log"
        [ $status != 0 ] || return 0
        local result="exit_status=$status"
        [ $SECONDS -lt "$BOOT_SECONDS" ] || result="timed_out=true"
        echo "fleetkeeper: $name failed ($result)"
        [ "$name" = check_settings ] || retry report_failure "$name" "$result"
        exit 1
      }

      steps() {
        local processes=()
        for name in "$@"; do
          step "$name" &
          processes+=($!)
        done
        for process in "${processes[@]}"; do wait "$process"; done
      }

      # The token goes through a pipe, because every user can read a command line.
      report_failure() {
        local vm_id
        vm_id=$(ask_metadata 'instance?api-version=2021-02-01' --max-time 20 |
          python3 -c 'import json, sys; print(json.load(sys.stdin)["compute"]["vmId"])') || return
        tail --bytes 8000 "$LOGS/$1.log" |
          curl --fail --silent --show-error --max-time 30 --data-binary @- --header 'Content-Type: text/plain' \
            --header @<(echo "Authorization: Bearer $FLEETKEEPER_JOIN_TOKEN") --output /dev/null \
            "$FLEETKEEPER_URL/api/agent/$FLEETKEEPER_POOL/$vm_id/boot-failure?step=$1&$2"
      }

      # Eleven tries take almost two minutes, which outlasts a restart of the app or of a mirror.
      retry() {
        for pause in 2 4 6 8 10 12 14 16 18 20; do
          "$@" && return
          sleep $pause
        done
        "$@"
      }

      download() {
        retry curl --fail --silent --show-error --location --connect-timeout 20 --speed-time 60 \
          "$1" --output "$2" "${@:3}"
      }

      install_packages() {
        retry apt-get update --quiet --error-on=any
        retry apt-get install --quiet --yes --no-install-recommends -o Dpkg::Options::=--force-confold "$@"
      }

      ask_metadata() {
        curl --fail --silent --show-error --noproxy '*' --header Metadata:true "$METADATA_URL/metadata/$1" "${@:2}"
      }

      has() { command -v "$1" >/dev/null; }
      fail() { echo "fleetkeeper: $1" >&2; exit 1; }

      "${1:-main}"

  - path: /etc/systemd/system/fleetkeeper-agent.service
    permissions: "0644"
    content: |
      [Unit]
      Description=Fleetkeeper node agent
      Wants=network-online.target
      After=network-online.target
      StartLimitIntervalSec=0

      [Service]
      EnvironmentFile=/etc/fleetkeeper/agent.env
      EnvironmentFile=-/etc/fleetkeeper/options.env
      ExecStart=/usr/bin/python3 /opt/fleetkeeper/fleetkeeper-agent.pyz --url ${FLEETKEEPER_URL} --pool ${FLEETKEEPER_POOL} --imds ${METADATA_URL} --user fleetkeeper-task $AGENT_OPTIONS
      StateDirectory=fleetkeeper
      StateDirectoryMode=0700
      Restart=always
      RestartSec=2
      # The agent signals its tasks itself, and then hands them back.
      KillMode=mixed
      TimeoutStopSec=60
      # A task that runs out of memory must not take the agent with it.
      OOMPolicy=continue
      # The agent gives each task a cgroup below its own.
      Delegate=yes

      [Install]
      WantedBy=multi-user.target

  - path: /etc/needrestart/conf.d/fleetkeeper.conf
    permissions: "0644"
    content: |
      # Ubuntu restarts services after an upgrade of their libraries, which would stop the node's work.
      $nrconf{override_rc}{qr(^fleetkeeper-agent\.service$)} = 0;

  - path: /etc/apt/apt.conf.d/90fleetkeeper
    permissions: "0644"
    content: |
      // Ubuntu's own first upgrade can hold the lock for minutes.
      DPkg::Lock::Timeout "600";

  - path: /etc/systemd/system/fleetkeeper-firewall.service
    permissions: "0644"
    content: |
      [Unit]
      Description=Fleetkeeper's firewall
      DefaultDependencies=no
      After=local-fs.target nftables.service
      Wants=network-pre.target
      Before=network-pre.target

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/usr/sbin/nft --file /etc/fleetkeeper/firewall.nft

      [Install]
      WantedBy=multi-user.target

  - path: /etc/fleetkeeper/firewall.nft
    permissions: "0644"
    content: |
      # The first two lines let the file be loaded again.
      table inet fleetkeeper
      delete table inet fleetkeeper

      table inet fleetkeeper {
        # This chain sees a packet before Docker forwards it, so a container's published port is closed too.
        chain arriving {
          type filter hook prerouting priority dstnat - 10; policy accept;
          iifname "eth*" jump from_network
          iifname "en*" jump from_network
        }

        chain from_network {
          ct state established,related accept
          # The VM keeps its address through DHCP and IPv6's neighbour discovery.
          udp sport . udp dport { 67 . 68, 547 . 546 } accept
          icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-advert } accept
          # To open a port, put a rule such as `tcp dport 4646 accept` in a file here.
          include "/etc/fleetkeeper/firewall.d/*.nft"
          drop
        }
      }

runcmd:
  - /opt/fleetkeeper/boot.sh
