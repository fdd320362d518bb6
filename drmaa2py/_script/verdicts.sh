# How tasks stand, by their records, the callers' outcomes and the scheduler's word. A dependant asks this of its
# prerequisites, and a job of its own earlier runs. It must agree with _jobs/outcome.py and _jobs/retries.py.
#
#   done, failed, lost   It has ended for good. The last is a caller's UNDETERMINED.
#   live, ending         The scheduler holds the job named. With the second, its command has exited.
#   due                  It has failed, and is to be retried.
#   waits                It may get another run, which is for a caller to decide.
#   unknown, unsure      Nothing shows how it ended. With the second, it has attempts left.

_d2_columns='verdict n task job reason status run starts next requeued stopped memory seconds had_memory had_seconds
    max_memory max_seconds machine helper job_id output error'

_d2_record_reader='
function new_run() { began = ruled_out = undecided = requeued = 0; judged = "" }
function new_attempt() {
    new_run(); exited = signaled = caught = watchdog = no_retry = 0
    failure = status = signal = next_reason = ""; split("", granted)
}
function take_note() {
    if ($2 == "run") { new_run(); run = $3; if ($4 != job) move_to($4, run) }
    else if ($2 == "ruled") ruled_out = 1
    else if ($2 == "undecided") undecided = 1
    else if ($2 == "requeued" || $3 == "requeued" && $2 == "not") requeued = $2 != "not"
    else if ($2 == "judged") judged = $3 " " $4
    else if ($2 == "retry" && (NF < 6 || $6 == starts)) { next_reason = $3; if ($4 != "-") memory = $4; if ($5 != "-") seconds = $5 }
    else if ($2 == "no") no_retry = 1
    else if ($2 == "caught") caught = 1
    else if ($2 == "watchdog") watchdog = 1
    else if ($2 == "granted") split($0, granted)
    else if ($2 == "helper") { helper = $3; job_id = $4 }
    else if ($2 == "streams") { output = $3; error = $4 }
}
function take_exit() {
    exited = 1; status = $2; signal = signaled ? $3 : ""; caught = $4 != "-"
    judged = next_reason = ""; no_retry = 0 # what came before it was meant for the attempt before
}
function take_line() {
    if ($1 == "#") take_note()
    else if ($1 == "start") { new_attempt(); began = 1; starts++ }
    else if ($1 == "fail" && failure == "") failure = $2
    else if ($1 == "signaled" || $1 == "cause") signaled = $1 != "cause"
    else if ($1 == "exit" && NF == 5) take_exit()
}
function load(n,    record) {
    stem = total == 1 ? "" : "/" int(n / per_folder) "/" n; record = ENVIRON["_d2_of"] stem ".rec"
    job = first_job; tag = first_tag; run = starts = ahead = void = 0
    memory = seconds = helper = job_id = output = error = reason = ""; new_attempt()
    while ((getline <record) > 0) take_line()
    close(record)
    if (pack_log != "") load_packed()
    if (caught && failure == "START_FAILURE") failure = ""
    clean = exited && status == 0 && !caught && failure == ""
}
function load_pack(    number) {
    while ((getline <pack_log) > 0) {
        if ($1 == "attempt") shared_attempt = $2
        else if (NF > 1) { number = $1; sub(/^[^ ]* /, ""); logged[number] = logged[number] $0 "\n"; begun_in[number] = shared_attempt }
    }
}
function load_packed(    each, total_lines, at) {
    if (!run) run = 1
    if (!starts) for (total_lines = split(logged[n], each, "\n"); ++at < total_lines;) { $0 = each[at]; take_line() }
}
function move_to(id, number) {
    job = id; helper = ""; tag = first_tag
    if (id != first_job) { sub(/[.].*/, "", tag); tag = tag "." n ".0" number }
}
function follow_claims(    number, command, owner) {
    for (number = run + 1; !void; number++) {
        command = "command -p readlink \"$_d2_of\"" stem ".claim." number; owner = ""
        command | getline owner; close(command)
        if (owner == "") return
        if (sub(/^1:/, "", owner)) { ahead = 1; if (owner != job) move_to(owner, number) } else void = 1
    }
}
function load_ends(    ends, each) {
    for (ends = ENVIRON["_d2_of"] ".ends"; (getline <ends) > 0;)
        for (each = $1 + 0; NF == 3 && each <= $2 && each < total; each++)
            if ($3 in names) outcome[each] = names[$3]; else cancelled[each] = $3 == "cancelled"
}'

_d2_verdict_rules='
function ask(id, its_tag, task) {
    if (pack_log != "" && id == first_job) return word_on_packed()
    if (role == "own" || id in asked) return (id, task) in said ? said[id, task] : said[id, "-"]
    if (!(id in wanted)) { wanted[id]; questions = questions id " " its_tag " " }
}
function word_on_packed() {
    if (exited && !caught) return "DONE"
    if (begun_in[n] != shared_attempt || shared[1] ~ /failed|due/) return "FAILED"
    if (shared[1] ~ /live|ending/) { job = shared[4]; return "LIVE" }
}
function judge_unbegun() {
    if (logged[n] ~ /^# cancelled/) return "failed"
    if (shared[1] ~ /live|ending/) { job = shared[4]; return shared[1] }
    if (cancelled[n] || shared[1] == "failed" && !attempts) return "failed"
    return shared[1] ~ /^(|lost|unknown)$/ ? "unknown" : "waits"
}
function note_word() {
    if (questions == "" && (pack_log == "" || job != first_job) && (state " " why) ~ /^[A-Z]+ [A-Z_]*$/)
        system("echo \"# judged " state (why == "" ? "" : " " why) "\" >>\"$_d2_of\"" stem ".rec")
}
function find_reason() {
    told = state == "FAILED" && why !~ /^(|EXITED|SIGNALED)$/
    unsure = failure == "" && !told && (!exited || caught || signal ~ /KILL|XCPU/ && state == "")
    if (failure != "") return failure
    if (told) return why
    if (next_reason != "") return next_reason
    if (exited && !clean) return caught ? "?" : signal != "" ? "SIGNALED" : "EXITED"
    if (state == "FAILED") return why != "" ? why : clean ? "EXITED" : "?"
}
function after_failure() {
    if (is_cancelled || void || no_retry || starts >= attempts) return "failed"
    if (next_reason != "") return "due"
    if (caught && !watchdog && state == "" && reason == "MEMORY_LIMIT") return "waits" # a cancel may have followed
    if (index(on, "," reason ",") || reason == "EXITED" && index(on, "," status ",")) return "due"
    return unsure ? "waits" : "failed"
}
function judge(task,    word) {
    if (n in outcome) return outcome[n]
    if (ruled_out) return "failed"
    if (pack_log != "" && !starts) return judge_unbegun()
    if (run && role != "own" && (!clean || next_reason != "")) follow_claims()
    word = ahead || requeued ? "" : judged
    if (word == "" && (ahead || !exited || clean || caught || starts < attempts)) word = ask(job, tag, task)
    state = why = word; sub(/ .*/, "", state); sub(/^[A-Z]* ?/, "", why)
    if (state == "LIVE") return exited && began && !ahead && next_reason == "" ? "ending" : "live"
    is_cancelled = cancelled[n] || why ~ /CANCELLED|DEPENDENCY/ && (ahead || requeued || !watchdog)
    if (ahead || undecided || run && !began || requeued && state != "FAILED")
        return is_cancelled || void && !ahead ? "failed" : "waits"
    reason = find_reason()
    if (state != "" && judged == "" && !requeued && (!exited || failure == "" && (told || clean && reason != ""))) note_word()
    if (reason != "") return after_failure()
    if (clean || state == "DONE") return "done"
    return cancelled[n] ? "failed" : starts < attempts ? "unsure" : "unknown"
}
function field(text) { return (text == "" || text == "?" ? "-" : text) " " }
function report(task,    verdict) {
    load(n); verdict = judge(task)
    if (role == "dependant" && verdict ~ /due|waits|unsure/ && helper ~ /[^-]/ && ask(helper, "", "-") ~ /^LIVE/) {
        verdict = "live"; job = helper
    }
    if (verdict != "done" || role == "own")
        lines[++count] = verdict " " n " " (task == "-" ? task : task "-" task) " " job " " \
            field(reason) field(status) run " " starts " " field(next_reason) \
            requeued " " ((n in outcome) || cancelled[n]) " " field(memory) field(seconds) field(granted[3]) \
            field(granted[4]) field(granted[5]) field(granted[6]) field(granted[7]) field(helper) field(job_id) \
            field(output) field(error)
    n++
}
BEGIN {
    role = ARGV[1]; total = ARGV[2] + 0; per_folder = ARGV[3]; first_job = ARGV[4]; first_tag = ARGV[5]
    step = ARGV[6]; attempts = ARGV[7] + 0; on = "," ARGV[8] ","; ARGC = 1
    pack_log = ENVIRON["_d2_of_pack"]; split(ENVIRON["_d2_shared_verdict"], shared)
    names["DONE"] = "done"; names["FAILED"] = "failed"; names["UNDETERMINED"] = "lost"
}
$1 == "tasks" { tasks = $0 }
$1 == "job" { asked[speaks_of = $2] }
$1 == "-" && $2 ~ /^(DONE|FAILED|LIVE)$/ { said[speaks_of, "-"] = $2 " " $3 }
$1 ~ /^[0-9][-0-9:,]*$/ && $2 ~ /^(DONE|FAILED|LIVE)$/ {
    for (item = split($1, items, ","); item; item--) {
        parts = split(items[item], part, /[-:]/)
        for (at = part[1] + 0; at <= part[parts > 1 ? 2 : 1] + 0; at += parts > 2 && part[3] > 0 ? part[3] : 1)
            said[speaks_of, at] = $2 " " $3
    }
}
END {
    if (pack_log != "") load_pack()
    load_ends(); last = split(tasks, items)
    for (item = 2; item <= last; item++) {
        if (items[item] ~ /^@/) n = substr(items[item], 2) + 0
        else if (items[item] == "-") report("-")
        else if (split(items[item], part, "-")) for (at = part[1] + 0; at <= part[2] + 0; at += step) report(at)
    }
    if (questions != "") { printf "%s", questions; exit 3 }
    for (at = 1; at <= count; at++) print lines[at]
}'

# Sets $_d2_verdicts to a line of $_d2_columns for each task that is not done, or for the "own" task in any case.
# The arguments: the role (own, helper or dependant), the submission's path and count of tasks, the id and tag of
# the native job that first held the tasks, the step of their native indices, the attempts that they may have, the
# reasons and statuses that lead to one, and the tasks. There "@4 7-9" makes native indices 7 to 9 the tasks from
# number 4 on, and "-" is a plain job. What the scheduler has said is kept in $_d2_words.
# For packed commands, $10 is the log of their shared job, and $11 its verdict.
_d2_survey() {
    while _d2_verdicts=$(
        printf 'tasks %s\n%s\n' "$9" "$_d2_words" | _d2_of=$2 _d2_of_pack=${10-} _d2_shared_verdict=${11-} LC_ALL=C \
            command -p awk "$_d2_record_reader$_d2_verdict_rules" "$1" "$3" "$_d2_per_folder" "$4" "$5" "$6" "$7" "$8"
    ); _d2_surveyed=$?; [ "$_d2_surveyed" = 3 ]; do
        while [ -n "$_d2_verdicts" ]; do
            _d2_asked=${_d2_verdicts%% *} _d2_verdicts=${_d2_verdicts#* }
            _d2_asked_tag=${_d2_verdicts%% *} _d2_verdicts=${_d2_verdicts#* }
            _d2_ask_scheduler
        done
    done
    [ "$_d2_surveyed" = 0 ] || exit "$_d2_no_folder"
}

# A machine that lacks the scheduler's commands is in no outage.
_d2_ask_scheduler() {
    _d2_said=$(_d2_scheduler_ended </dev/null) || { [ "$?" = 127 ] || _d2_outage=yes; _d2_said=; }
    _d2_words="$_d2_words
job $_d2_asked
$_d2_said"
}

# Sets $_d2_last_verdict, $_d2_last_n and so on from the line $1.
_d2_take_columns() {
    for _d2_column in $_d2_columns; do
        eval "_d2_last_$_d2_column=\${1%% *}"
        set -- "${1#* }"
    done
}

# Calls $1 until it succeeds, or evidence has been awaited for long enough.
_d2_await_evidence() {
    _d2_clock
    _d2_give_up=$((_d2_second + _d2_evidence_wait)) _d2_pause=1
    until _d2_words= _d2_outage=; "$1"; do
        _d2_clock
        [ "$((_d2_second + _d2_pause))" -le "$_d2_give_up" ] || return
        command -p sleep "$_d2_pause"
        _d2_pause=$((_d2_pause < 8 ? _d2_pause * 2 : 8))
    done
}
