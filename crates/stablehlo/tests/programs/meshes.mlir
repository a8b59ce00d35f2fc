// Shardy on eight partitions. The partitioner's tests run it.
module @meshes attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=4]>
  sdy.mesh @reversed = <["x"=2, "y"=4], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
  func.func public @main(%a: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y":(1)2}]>})
      -> (tensor<2x4xf32>,
          tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@reversed, [{"y"}, {}]>},
          tensor<2x4xf32>,
          tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}], unreduced={"x"}>}) {
    %open = sdy.sharding_constraint %a <@mesh, [{?}, {"y", ?}p1], replicated={"x"}> : tensor<4x4xf32>
    %halves = sdy.manual_computation(%open) in_shardings=[<@mesh, [{"x"}, {?}]>] out_shardings=[<@mesh, [{}, {?}]>]
        manual_axes={"x"} (%half: tensor<2x4xf32>) {
      %sum = "stablehlo.all_reduce"(%half) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>,
        use_global_device_ids}> ({
      ^bb0(%p: tensor<f32>, %q: tensor<f32>):
        %s = stablehlo.add %p, %q : tensor<f32>
        stablehlo.return %s : tensor<f32>
      }) : (tensor<2x4xf32>) -> tensor<2x4xf32>
      %columns = sdy.manual_computation(%sum) in_shardings=[<@mesh, [{}, {"y"}]>] out_shardings=[<@mesh, [{}, {"y"}]>]
          manual_axes={"y"} (%column: tensor<2x1xf32>) {
        sdy.return %column : tensor<2x1xf32>
      } : (tensor<2x4xf32>) -> tensor<2x4xf32>
      sdy.return %columns : tensor<2x4xf32>
    } : (tensor<4x4xf32>) -> tensor<2x4xf32>
    %rows = stablehlo.iota dim = 0 : tensor<2x4xf32>
    sdy.sharding_group %halves group_id=3 : tensor<2x4xf32>
    sdy.sharding_group %rows group_id=3 : tensor<2x4xf32>
    %gathered = sdy.all_gather [{}, {"y":(1)2}] %a out_sharding=<@mesh, [{"x"}, {}]> : tensor<4x4xf32>
    %terms = sdy.sharded_to_unreduced [{"x"}, {}] %gathered out_sharding=<@mesh, [{}, {}], unreduced={"x"}> : tensor<4x4xf32>
    %apart = sdy.propagation_barrier %a allowed_direction=NONE : tensor<4x4xf32>
    return %halves, %apart, %rows, %terms : tensor<2x4xf32>, tensor<4x4xf32>, tensor<2x4xf32>, tensor<4x4xf32>
  }
}
