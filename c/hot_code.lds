/* Puts the functions that a planned step calls for every op side by side.
 *
 * Left in their files' order they lie on about 60 pages, and the framework's own code for an op
 * already takes all the pages that the processor can keep addresses for. The patterns match mangled
 * names. One that is missing, or matches nothing, costs only speed: `perf` on
 * benchmarks/torch/host_time.py shows which belong here.
 */
SECTIONS {
  .text.per_op : {
    /* The C interface */
    *(.text.spillway_eager_begin_op .text._Z*spillway_eager_begin_op*)
    *(.text.spillway_eager_allocate .text._Z*spillway_eager_allocate*)
    *(.text.spillway_eager_keep .text._Z*spillway_eager_keepE*)
    *(.text.spillway_eager_end_op .text._Z*4CallEP14spillway_eager*)
    *(.text.spillway_tensor_destroy)
    *(.text._ZN8spillway1c*5Guard* .text._ZN8spillway1c*6Append* .text._Z*1c*7BeginOp*)
    *(.text._ZN8spillway1c*FromOperands*)

    /* offload/eager and offload/managed */
    *(.text._ZN8spillway*EagerRuntime*BeginOp* .text._ZN8spillway*EagerRuntime*EndOp*)
    *(.text._ZN8spillway*EagerRuntime*Allocate* .text._ZN8spillway*EagerRuntime4Keep*)
    *(.text._Z*WithHandle* .text._Z*_Sp_counted_ptr_inplace*offload6Handle*)
    *(.text._Z*CheckOwned* .text._Z*offload13CheckOperands* .text._Z*CheckUsable*)
    *(.text._Z*EagerStepper*BeginOp* .text._Z*EagerStepper*StayOnPlan*)
    *(.text._Z*EagerStepper*ShouldTime* .text._Z*EagerStepper*WarmCaches*)
    *(.text._Z*EagerStepper*Allocat* .text._Z*EagerStepper4Keep*)
    *(.text._Z*EagerStepper*StopOp* .text._Z*EagerStepper*EndOp*)
    *(.text._Z*_Function_handler*EagerStepper*)
    *(.text._Z*Trace*AddOp* .text._Z*Trace*IsNextOfModel* .text._Z*offload*AreEqual*)
    *(.text._Z*Trace4Find* .text._Z*Trace*IdOf* .text._Z*Trace*Number* .text._Z*Trace*NewIn*)
    *(.text._Z*Trace*AddParts* .text._Z*Trace*NoteReleased* .text._Z*HasPartsOf*)
    *(.text._Z*Recording11DepartureAt* .text._Z*Recording*StillHeld* .text._Z*Recording*Fits*)
    *(.text._ZN8spillway*OpAllocator* .text._Z*PatternFollower*Take*)
    *(.text._Z*Storage*OpAllocator*Destroy* .text._Z*Storage*offload5Entry*Destroy*)
    *(.text._Z*Storage*offload5Entry*11EmplaceBack* .text._Z*Storage*AllocationEvent*11EmplaceBack*)

    /* The layers below those */
    *(.text._Z*Engine4Lock* .text._Z*Engine*Release* .text._Z*Engine*CheckBetweenOps*)
    *(.text._Z*Engine7BeginOp* .text._Z*Engine*OpenPlannedOp* .text._Z*Engine*GrantToOp*)
    *(.text._Z*Engine5EndOp* .text._Z*vector*Grant*emplace_back*)
    *(.text._Z*PlanFollower*BeginOp* .text._Z*PlanFollower*EndOp* .text._Z*PlanFollower*Revive*)
    *(.text._Z*PlanFollower3Run* .text._Z*PlanFollower*RunToNextOp*)
    *(.text._Z*PlannedQueues*AwaitAll* .text._Z*PlannedQueues*AfterCompute*)
    *(.text._Z*PlannedQueues*SendProbe* .text._Z*OnDemand5Sweep*)
    *(.text._Z*Table*SetRange* .text._Z*Table*NoteAddress* .text._Z*Table*Renew*)
    *(.text._Z*Table7Release* .text._Z*Table*NextUnwanted*)
    *(.text._Z*CheckNoConflict* .text._Z*Hazards5Clear*)
    *(.text._Z*_Function_handler*Notice*ToEagerOptions*)
  }
} INSERT BEFORE .text;
