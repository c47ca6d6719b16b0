import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** Serves Apache Iceberg's own REST catalog on loopback, over SQLite: PORT DIRECTORY. */
final class IcebergRest {
  public static void main(String[] args) throws Exception {
    var catalog = new JdbcCatalog();
    catalog.setConf(new Configuration());
    catalog.initialize(
        "reference",
        Map.of(
            "uri", "jdbc:sqlite:" + args[1] + "/catalog.db",
            "warehouse", args[1] + "/warehouse",
            "clients", "1",
            "jdbc.strict-mode", "true"));

    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(routes);
    server.start();
    server.join();
  }
}
