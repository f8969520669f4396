//! The columns of each tool, from the tables in Slurm's source, and those of earlier releases.
//!
//! `Name=HEADER` is a field whose header is not its name in capitals.

use std::sync::LazyLock;

use super::kind::Kind::{self, *};
use crate::tool::Tool;
use crate::value::strip_word;

type Names = &'static [(Kind, &'static str)];

const SACCT: Names = &[
    (JobId, "JobID"),
    (RawId, "JobIDRaw"),
    (State, "State"),
    (Exit, "ExitCode"),
    (Name, "JobName"),
    (Comment, "Comment"),
    (Reason, "Reason"),
    (Nodes, "NodeList"),
    (Submit, "Submit"),
    (Start, "Start"),
    (End, "End"),
    (Elapsed, "Elapsed ElapsedRaw"),
    (Limit, "Timelimit TimelimitRaw"),
    (AllocTres, "AllocTRES"),
    (ReqTres, "ReqTRES"),
    (AllocGres, "AllocGRES"),
    (ReqGres, "ReqGRES"),
    (NodeCount, "NNodes AllocNodes"),
    (Cpus, "AllocCPUS NCPUS"),
    (User, "User"),
    (Account, "Account"),
    (Partition, "Partition"),
    (Qos, "QOS"),
    (Cluster, "Cluster"),
    (Time, "Eligible"),
    (
        Span,
        "AveCPU CPUTime MinCPU Planned PlannedCPU Reserved ResvCPU Suspended SystemCPU TotalCPU UserCPU",
    ),
    (
        Tres,
        "TRESUsageInAve TRESUsageInMax TRESUsageInMin TRESUsageInTot \
        TRESUsageOutAve TRESUsageOutMax TRESUsageOutMin TRESUsageOutTot",
    ),
    (
        Number,
        "AssocID AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy \
        ConsumedEnergyRaw CPUTimeRAW DBIndex DerivedExitCode GID MaxDiskRead MaxDiskReadTask \
        MaxDiskWrite MaxDiskWriteTask MaxPages MaxPagesTask MaxRSS MaxRSSTask MaxVMSize \
        MaxVMSizeTask MinCPUTask NTasks PlannedCPURAW Priority QOSRAW ReqCPUS ReqMem ReqNodes \
        ReservationId Restarts ResvCPURAW SegmentSize UID WCKeyID",
    ),
    (
        Word,
        "BlockID FailedNode Flags Group Layout MaxDiskReadNode MaxDiskWriteNode MaxPagesNode \
        MaxRSSNode MaxVMSizeNode McsLabel MinCPUNode OriginalSLUID QOSREQ ReqCPUFreq ReqCPUFreqGov \
        ReqCPUFreqMax ReqCPUFreqMin ReqReservation Reservation SLUID TRESUsageInMaxNode \
        TRESUsageInMaxTask TRESUsageInMinNode TRESUsageInMinTask TRESUsageOutMaxNode \
        TRESUsageOutMaxTask TRESUsageOutMinNode TRESUsageOutMinTask WCKey",
    ),
    (Line, "Constraints Container Licenses StdErr StdIn StdOut WorkDir"),
    (Text, "AdminComment Extra SubmitLine SystemComment"),
];

const SQUEUE: Names = &[
    (JobId, "JobArrayID=JOBID StepID"),
    (RawId, "JobID=JOB_ID"),
    (State, "State StateCompact=ST StepState=STATE"),
    (Exit, "exit_code"),
    (Name, "Name StepName=NAME"),
    (Comment, "Comment"),
    (Reason, "Reason"),
    (NodesOrReason, "ReasonList=NODELIST(REASON)"),
    (Nodes, "NodeList Nodes=NODELIST"),
    (Submit, "SubmitTime=SUBMIT_TIME"),
    (Start, "StartTime=START_TIME"),
    (End, "EndTime=END_TIME"),
    (Elapsed, "TimeUsed=TIME"),
    (Limit, "TimeLimit=TIME_LIMIT"),
    (AllocTres, "tres-alloc=TRES_ALLOC Tres"),
    (JobTres, "tres-per-job=TRES_PER_JOB tres-per-step=TRES_PER_STEP"),
    (NodeTres, "tres-per-node=TRES_PER_NODE Gres"),
    (SocketTres, "tres-per-socket=TRES_PER_SOCKET"),
    (TaskTres, "tres-per-task=TRES_PER_TASK"),
    (NodeCount, "NumNodes=NODES"),
    (TaskCount, "NumTasks=TASKS"),
    (Cpus, "NumCPUs=CPUS"),
    (User, "UserName=USER"),
    (Account, "Account"),
    (Partition, "Partition"),
    (Qos, "QOS"),
    (Cluster, "Cluster"),
    (
        Time,
        "AccrueTime=ACCRUE_TIME Deadline EligibleTime=ELIGIBLE_TIME LastSchedEval=LAST_SCHED_EVAL",
    ),
    (Span, "TimeLeft=TIME_LEFT MinTime=TIME_MIN DelayBoot=DELAY_BOOT PendingTime=PENDING_TIME"),
    (Hosts, "ExcNodes=EXC_NODES ReqNodes=REQ_NODES SchedNodes"),
    (Tres, "cpus-per-tres=CPUS_PER_TRES mem-per-tres=MEM_PER_TRES"),
    (
        Number,
        "AllocSID=ALLOC_SID ArrayJobID=ARRAY_JOB_ID ArrayTaskID=ARRAY_TASK_ID AssocID=ASSOC_ID \
        BatchFlag=BATCH_FLAG BoardsPerNode=BOARDS_PER_NODE Contiguous Cores=CORES_PER_SOCKET \
        CoreSpec=CORE_SPEC cpus-per-task=CPUS_PER_TASK DerivedEC=DERIVED_EC HetJobID=HET_JOB_ID \
        HetJobIDSet=HET_JOB_ID_SET HetJobOffset=HET_JOB_OFFSET MaxCPUs=MAX_CPUS MaxNodes=MAX_NODES \
        MinCPUs=MIN_CPUS MinMemory=MIN_MEMORY MinTmpDisk=MIN_TMP_DISK Nice NTPerBoard=NTASKS_PER_BOARD \
        NTPerCore=NTASKS_PER_CORE NTPerNode=NTASKS_PER_NODE NTPerSocket=NTASKS_PER_SOCKET \
        Priority PriorityLong=PRIORITY Reboot ReqSwitch=REQ_SWITCH Requeue \
        RestartCnt=RESTART_COUNT SCT=S:C:T SegmentSize=SEGMENT_SIZE Sockets=SOCKETS_PER_NODE \
        SPerBoard=SOCKETS_PER_BOARD Threads=THREADS_PER_CORE UserID=UID Wait4Switch",
    ),
    (
        Word,
        "AllocNodes=ALLOC_NODES BatchHost=EXEC_HOST ContainerID CronJob=CRON_JOB Dependency Exclusive \
        GroupID=GROUP GroupName=GROUP MCSLabel Network Origin OriginRaw=ORIGIN_RAW \
        OverSubscribe=OVER_SUBSCRIBE PreemptTime=PREEMPT_TIME Profile Reservation \
        ResizeTime=RESIZE_TIME SiblingsActive=ACTIVE_SIBLINGS SiblingsViable=VIABLE_SIBLINGS SLUID \
        tres-bind=TRES_BIND tres-freq=TRES_FREQ WCKey",
    ),
    (
        Line,
        "BurstBufferState=BURST_BUFFER_STATE ClusterFeature=CLUSTER_FEATURES Command Container \
        Feature=FEATURES Licenses LicensesAlloc=LICENSES_ALLOC Prefer StdErr StdIn StdOut \
        WorkDir=WORK_DIR",
    ),
    (Text, "admin_comment BurstBuffer=BURST_BUFFER system_comment"),
];

const SINFO: Names = &[
    (NodeState, "StateLong=STATE StateCompact=STATE StateComplete"),
    (Nodes, "NodeList"),
    (Hosts, "NodeHost=HOSTNAMES"),
    (Limit, "Time=TIMELIMIT"),
    (Gres, "Gres"),
    (NodeCount, "Nodes"),
    (Cpus, "CPUs CPUsState=CPUS(A/I/O/T)"),
    (Memory, "Memory"),
    (Partition, "Partition PartitionName=PARTITION"),
    (Reason, "Reason"),
    (Cluster, "Cluster"),
    (Time, "TimeStamp"),
    (Span, "DefaultTime"),
    (Tres, "GresUsed=GRES_USED"),
    (
        Number,
        "AllocMem Cores CPUsLoad=CPU_LOAD Disk=TMP_DISK FreeMem=FREE_MEM NodeAI=NODES(A/I) \
        NodeAIOT=NODES(A/I/O/T) Port PriorityJobFactor=PRIO_JOB_FACTOR PriorityTier=PRIO_TIER \
        Size=JOB_SIZE SocketCoreThread=S:C:T Sockets Threads Weight",
    ),
    (
        Word,
        "AllocNodes Available=AVAIL Features=AVAIL_FEATURES features_act=ACTIVE_FEATURES Groups \
        MaxCPUsPerNode=MAX_CPUS_PER_NODE NodeAddr=NODE_ADDR OverSubscribe PreemptMode=PREEMPT_MODE \
        Reservation Root Share User UserLong=USER Version",
    ),
    (Line, "Comment Extra"),
];

/// Where a column's name comes from. squeue's header `NODES` is a count, but its field is a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    Header,
    Field,
}

type Column = (Kind, &'static str);

/// The columns whose name, in one spelling, has the same first letter as `text`. No other name can
/// match `text`, and finding a header takes hundreds of lookups for each line.
fn in_spelling(tool: Tool, spelling: Spelling, text: &str) -> &'static [Column] {
    type ByInitial = [Vec<Column>; 26];
    fn initial(text: &str) -> Option<usize> {
        let letter = text.bytes().next().filter(u8::is_ascii_alphabetic)?;
        Some(usize::from(letter.to_ascii_lowercase() - b'a'))
    }
    fn by_initial(columns: Vec<Column>) -> ByInitial {
        std::array::from_fn(|letter| {
            columns.iter().copied().filter(|(_, name)| initial(name) == Some(letter)).collect()
        })
    }
    static TOOLS: LazyLock<[[ByInitial; 2]; 3]> = LazyLock::new(|| {
        [SACCT, SQUEUE, SINFO]
            .map(|table| [Spelling::Header, Spelling::Field].map(|to| by_initial(spell(table, to))))
    });
    let tools = [Tool::Sacct, Tool::Squeue, Tool::Sinfo];
    match (tools.iter().position(|&known| known == tool), initial(text)) {
        (Some(tool), Some(letter)) => {
            &TOOLS[tool][usize::from(spelling == Spelling::Field)][letter]
        }
        _ => &[],
    }
}

/// The columns whose name has the same first letter as `text`, first in the spelling asked for and
/// then in the other.
pub(super) fn candidates(
    tool: Tool,
    first: Spelling,
    text: &str,
) -> impl Iterator<Item = &'static Column> + use<> {
    let second = if first == Spelling::Header { Spelling::Field } else { Spelling::Header };
    in_spelling(tool, first, text).iter().chain(in_spelling(tool, second, text))
}

fn spell(table: Names, spelling: Spelling) -> Vec<Column> {
    let spelled = |name: &'static str| match name.split_once('=') {
        Some((_, header)) if spelling == Spelling::Header => header,
        Some((field, _)) => field,
        None => name,
    };
    let each = |&(kind, names): &(Kind, &'static str)| {
        names.split_ascii_whitespace().map(move |name| (kind, spelled(name)))
    };
    table.iter().flat_map(each).collect()
}

/// The column that has this name, with or without the marks between its words.
fn whole(tool: Tool, spelling: Spelling, name: &str) -> Option<Column> {
    const MARKS: [char; 3] = [' ', '_', '-'];
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !MARKS.contains(c)).map(|c| c.to_ascii_lowercase())
    }
    let names = || candidates(tool, spelling, name).copied();
    let alike = || names().find(|(_, known)| letters(known).eq(letters(name)));
    // `TIME_` is not `TIME`, but what is left of a longer name.
    let same = names().find(|(_, known)| known.eq_ignore_ascii_case(name));
    same.or_else(|| alike().filter(|_| name.trim_matches(MARKS) == name))
}

/// Whether it is all of a name that the tool has.
pub(super) fn is_whole(tool: Tool, name: &str) -> bool {
    whole(tool, Spelling::Header, name).is_some()
}

/// Whether the tool prints exactly this in a header, apart from the letter case.
pub(super) fn is_header(tool: Tool, name: &str) -> bool {
    in_spelling(tool, Spelling::Header, name)
        .iter()
        .any(|(_, known)| known.eq_ignore_ascii_case(name))
}

/// Whether it is only the start of a header's name, and so as wide as its column.
pub(super) fn is_cut(tool: Tool, name: &str) -> bool {
    let begins = |(_, known): &(Kind, &str)| strip_word(known, name).is_some();
    candidates(tool, Spelling::Header, name).any(begins) && !is_whole(tool, name)
}

/// The kind of a column, and its name with the letter case that Slurm gives it.
///
/// Like sacct, it takes the start of a name, which is also what a narrow column shows.
pub(super) fn find(tool: Tool, spelling: Spelling, name: &str) -> Option<(Kind, String)> {
    let begun = |among: usize| {
        let names = candidates(tool, spelling, name).take(among).copied();
        let mut longer = names.filter(|(_, known)| strip_word(known, name).is_some());
        let first = longer.next().filter(|_| name.len() >= 4)?;
        longer
            .all(|(kind, _)| kind == first.0 || (kind.is_id() && first.0.is_id()))
            .then_some(first)
    };
    // `REASO` starts two of squeue's fields, but only one of its headers.
    let (kind, known) = whole(tool, spelling, name)
        .or_else(|| begun(usize::MAX))
        .or_else(|| begun(in_spelling(tool, spelling, name).len()))?;
    let name =
        known.get(..name.len()).filter(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name);
    let is_uppercase = spelling == Spelling::Header && tool != Tool::Sacct;
    Some((kind, if is_uppercase { name.to_ascii_uppercase() } else { name.to_owned() }))
}
